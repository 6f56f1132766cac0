"""Where components run, in lockstep or on Ray, and how they are kept alive."""
