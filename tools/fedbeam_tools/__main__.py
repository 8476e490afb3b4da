from fedbeam_tools.cli import main

main(prog_name="fedbeam")
