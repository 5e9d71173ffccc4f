"""The subcommands, a module each, and the options that they share."""
