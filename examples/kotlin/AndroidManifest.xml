<?xml version="1.0" encoding="utf-8"?>
<!-- Merge this into the app's manifest. From 1.29, ONNX Runtime's package starts a telemetry client with the app. -->
<manifest xmlns:android="http://schemas.android.com/apk/res/android" xmlns:tools="http://schemas.android.com/tools">
    <application>
        <provider android:name="ai.onnxruntime.TelemetryInitializer" tools:node="remove" />
    </application>
</manifest>
