from setfleet.cli.entry import main

main()
