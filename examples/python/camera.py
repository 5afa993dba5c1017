"""Say what a Raspberry Pi's camera sees, whenever that changes: python camera.py model.onnx"""

import sys

from picamera2 import Picamera2

import adder_runtime

classifier = adder_runtime.Classifier(sys.argv[1])
shown = None
with Picamera2() as camera:
    # Picamera2 names a format from its last byte: this one's arrays are red, green, blue.
    camera.configure(camera.create_preview_configuration({"size": (640, 480), "format": "BGR888"}))
    camera.start()
    while True:
        seen = classifier(camera.capture_array())
        if seen.label != shown:
            print(f"{seen.label} ({seen.confidence:.0%})", flush=True)
            shown = seen.label
