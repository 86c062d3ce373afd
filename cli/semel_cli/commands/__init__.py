"""The subcommands: their flags and help, with the work imported only when one runs."""
