from gpu_regress.cli import main

main()
