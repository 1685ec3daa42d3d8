"""Stand-ins for Mooncake's Python modules. `python -m farlane.mooncake` prints the folder that gives them its names."""
