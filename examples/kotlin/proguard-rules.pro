# ONNX Runtime's native code finds these classes by name, so R8 must neither rename nor remove them.
-keep class ai.onnxruntime.** { *; }
