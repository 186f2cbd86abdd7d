from opcompiler.cli import main

main()
