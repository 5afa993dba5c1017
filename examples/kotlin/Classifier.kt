// In an Android app that depends on com.microsoft.onnxruntime:onnxruntime-android, with libadderctl.so from
// `adderctl bundle --platform android-arm64` in src/main/jniLibs/arm64-v8a.
import ai.onnxruntime.OnnxJavaType
import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtEnvironment
import ai.onnxruntime.OrtSession
import java.nio.ByteBuffer

/** [model] is a file from `adderctl export --input uint8-nhwc --no-fallback`, quantized or not. */
class Classifier(model: ByteArray) : AutoCloseable {
    private val environment = OrtEnvironment.getEnvironment()
    private val options = OrtSession.SessionOptions().apply { registerCustomOpLibrary("libadderctl.so") }
    private val session = environment.createSession(model, options)

    /** The best class's number, for RGB bytes of the model's size, row by row. */
    fun classify(rgb: ByteBuffer, height: Int, width: Int): Int {
        val shape = longArrayOf(1, height.toLong(), width.toLong(), 3)
        return OnnxTensor.createTensor(environment, rgb, shape, OnnxJavaType.UINT8).use { input ->
            session.run(mapOf(session.inputNames.first() to input)).use { outputs ->
                val scores = (outputs.get(0) as OnnxTensor).floatBuffer
                (0 until scores.limit()).maxBy { scores.get(it) }
            }
        }
    }

    override fun close() {
        session.close()
        options.close()
    }
}
