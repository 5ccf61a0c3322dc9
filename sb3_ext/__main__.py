from sb3_ext.cli import main

main()
