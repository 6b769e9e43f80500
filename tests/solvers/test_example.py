from fastparse.example import main


def test_constraints_improve_accuracy_of_example(capsys):
    main()
    before, after = (
        float(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()[-2:]
    )
    assert after > before + 10
