"""Free-threaded Python gets protobuf's pure-Python parser, which has errors of its own."""

import pytest

from tests.support.programs import run

PROGRAM = """
    import contextlib, warnings
    from google.protobuf.internal import api_implementation
    from asynclog import tfrecord
    from asynclog._commands import main
    assert api_implementation.Type() == "python"
    warnings.simplefilter("ignore")

    def spoiled(payload):
        assert b"name" in payload
        return payload.replace(b"name", b"na\\xff\\xfe")

    def refused(read):
        try:
            read()
        except CorruptDataError:
            print("refused")

    def store(name, payloads):
        with tfrecord.RecordWriter(f"{logdir}/{name}") as writer:
            for payload in payloads:
                writer.write(payload)
        return f"{logdir}/{name}"

    example = spoiled(tfrecord.encode_example({"name": 1}))
    refused(lambda: tfrecord.decode_example(example))
    refused(lambda: tfrecord.decode_sequence_example(example))

    with EventWriter(f"{logdir}/good") as writer:
        for step in range(200):  # enough for the bulk decoder
            writer.write_scalar("name", step, 1)
    events = [event.SerializeToString() for event in read_events(f"{logdir}/good")]
    log = store("bad.tfevents", [*events[:-1], spoiled(events[-1])])
    refused(lambda: read_scalars(log))
    refused(lambda: list(read_events(log)))
    refused(lambda: list(read_values(log)))
    print(len(read_scalars(log, on_damage="skip")["."]["name"]))

    data = store("data.tfrecord", [example])
    with contextlib.redirect_stdout(open(os.devnull, "w")):
        statuses = [main(["info", data]), main(["info", log]), main(["check", log])]
    print(*statuses)
"""


@pytest.mark.slow
def test_a_name_that_is_not_utf8_is_damage_to_every_reader(tmp_path, monkeypatch):
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    output, _ = run(tmp_path, PROGRAM, tmp_path)
    assert output.splitlines() == [*["refused"] * 5, "199", "0 0 1"]
