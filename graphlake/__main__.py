from graphlake.cli.main import main

main(prog_name="graphlake")
