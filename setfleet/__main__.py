from setfleet.cli.main import main

main()
