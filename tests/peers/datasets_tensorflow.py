"""TensorFlow's half of test_datasets.py. It runs in its environment and uses nothing of ours."""

import pickle
from pathlib import Path

import tensorflow as tf

KINDS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
DTYPES = {int: tf.int64, float: tf.float32, bytes: tf.string}


def feature(values):
    return tf.train.Feature(**{KINDS[type(values[0])]: {"value": values}})


def lists_of(tensors):
    return {name: each.numpy().tolist() for name, each in tensors.items()}


def answer(compressions, payloads, example, steps, our_example, our_sequence):
    read = {}
    for compression in compressions:
        with tf.io.TFRecordWriter(f"theirs{compression}", compression) as writer:
            for payload in payloads:
                writer.write(payload)
        for name in (f"ours{compression}", f"ours{compression}.async"):
            read[name] = [record.numpy() for record in tf.data.TFRecordDataset(name, compression)]

    features = {"feature": {name: feature(values) for name, values in example.items()}}
    lists = {name: {"feature": list(map(feature, rows))} for name, rows in steps.items()}
    sequence = tf.train.SequenceExample(context=features, feature_lists={"feature_list": lists})
    fixed = {
        name: tf.io.FixedLenFeature([len(values)], DTYPES[type(values[0])])
        for name, values in example.items()
    }
    ragged = {name: tf.io.RaggedFeature(DTYPES[type(rows[0][0])]) for name, rows in steps.items()}
    context, parsed_steps = tf.io.parse_single_sequence_example(our_sequence, fixed, ragged)
    return {
        "read": read,
        "example": tf.train.Example(features=features).SerializeToString(),
        "sequence": sequence.SerializeToString(),
        "parsed_example": lists_of(tf.io.parse_single_example(our_example, fixed)),
        "parsed_context": lists_of(context),
        "parsed_steps": {name: rows.to_list() for name, rows in parsed_steps.items()},
    }


if __name__ == "__main__":
    Path("answer").write_bytes(pickle.dumps(answer(**pickle.loads(Path("question").read_bytes()))))
