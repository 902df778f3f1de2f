"""Write files.zip: small models of ours, as TensorFlow's converter writes them.

TensorFlow is no dependency of the tests, so it needs an environment of its own:

    python -m venv /tmp/converter && /tmp/converter/bin/pip install tensorflow-cpu==2.22.1
    /tmp/converter/bin/python tests/readers/converter/make.py
"""

import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


def floats(*shape, name="x"):
    return tf.TensorSpec(shape, tf.float32, name)


def integer(name="n"):
    return tf.TensorSpec((), tf.int32, name)


def converted(function, *specs, owner=None, frozen=False):
    owner = owner or tf.Module()
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    with tempfile.TemporaryDirectory() as folder:
        if frozen:
            converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
        else:
            tf.saved_model.save(owner, folder, signatures=concrete)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        return converter.convert()


def growing_loop():
    def function(x, n):
        def body(i, rows):
            return i + 1, tf.concat([rows, tf.tanh(rows[-1:] + tf.cast(i, tf.float32))], 0)

        shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
        return tf.while_loop(lambda i, _: i < n, body, [0, x], shapes)[1]

    return converted(function, floats(None, 3), integer())


def branch_in_loop():
    def function(x):
        def body(count, x):
            large = tf.reduce_max(x) > 4
            return count + 1, tf.cond(large, lambda: x * 0.25, lambda: x * 0.75 - 0.01)

        return tf.while_loop(lambda _, x: tf.reduce_sum(x * x) > 1, body, [0, x])

    return converted(function, floats(None, 3))


def branch():
    def function(x, n):
        return tf.cond(n > 2, lambda: tf.tile(tf.sin(x), [n, 1]), lambda: x[1:] * 2) + 1

    return converted(function, floats(None, 3), integer())


def recurrent(layer, length):
    def make():
        model = keras.Sequential([keras.Input((length, 3), batch_size=1), layer()])
        return converted(lambda x: model(x), floats(1, length, 3), frozen=True)

    return make


def stateful():
    """A stream's last frames, its count, and a total that only some runs add to."""
    owner = tf.Module()
    owner.frames = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3))
    owner.count, owner.total = tf.Variable(0), tf.Variable(1.5)

    def function(x, n):
        owner.frames.assign(tf.concat([owner.frames[1:], x], 0))

        def body(i):
            owner.count.assign_add(i)
            return [i + 1]

        tf.while_loop(lambda i: i < n, body, [0])
        tf.cond(n > 1, lambda: owner.total.assign_add(tf.reduce_sum(x)), owner.total.read_value)
        return tf.reduce_mean(owner.frames, 0) * owner.total, owner.count.read_value()

    return converted(function, floats(1, 3), integer(), owner=owner)


def boolean_mask():
    def function(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        best = tf.math.top_k(kept[:, 1], tf.minimum(tf.shape(kept)[0], 3)).values
        return tf.exp(kept), best, tf.unique(tf.cast(kept[:, 2], tf.int32)).y

    return converted(function, floats(None, 3))


def suppression(sigma):
    def function(x):
        boxes, scores = tf.concat([x[:, :2], x[:, :2] + 2], 1), tf.sigmoid(x[:, 2])
        kept, final = tf.image.non_max_suppression_with_scores(boxes, scores, 5, 0.4, 0.3, sigma)
        return tf.gather(boxes, kept) * 2, final

    return lambda: converted(function, floats(None, 3))


def upsampling():
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Conv2D(4, 3, 2, "same"),
            keras.layers.DepthwiseConv2D(3, padding="same", dilation_rate=2),
            keras.layers.Conv2DTranspose(2, 3, 2, "same"),
        ]
    )

    def function(x):
        return tf.image.resize(model(x), tf.shape(x)[1:3]) + x[..., :2]

    return converted(function, floats(1, None, None, 3), frozen=True)


MODELS = {
    "boolean_mask": boolean_mask,
    "branch": branch,
    "branch_in_loop": branch_in_loop,
    "growing_loop": growing_loop,
    "gru": recurrent(lambda: keras.layers.GRU(4), None),
    "lstm": recurrent(lambda: keras.layers.LSTM(4, return_sequences=True), None),
    "lstm_of_5_steps": recurrent(
        lambda: keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True)), 5
    ),
    "nms": suppression(0.0),
    "soft_nms": suppression(0.5),
    "stateful": stateful,
    "upsampling": upsampling,
}


def main():
    with zipfile.ZipFile(Path(__file__).with_name("files.zip"), "w") as archive:
        for name, make in MODELS.items():
            keras.utils.set_random_seed(0)
            archive.writestr(zipfile.ZipInfo(f"{name}.tflite"), make(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
