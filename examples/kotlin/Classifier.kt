// For an Android app that depends on com.microsoft.onnxruntime:onnxruntime-android. docs/apps.md has the set-up.
import ai.onnxruntime.OnnxJavaType
import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtEnvironment
import ai.onnxruntime.OrtSession
import android.graphics.Bitmap
import android.system.Os
import java.nio.ByteBuffer
import kotlin.math.exp

data class Guess(val label: String, val confidence: Float)

/** [model] is from `adderctl export --input uint8-nhwc --no-fallback`, and [labels] the lines of a bundle's labels.txt. */
class Classifier(model: ByteArray, private val labels: List<String>) : AutoCloseable {
    init {
        Os.setenv("ORT_DISABLE_TELEMETRY", "1", false) // Official builds otherwise report to Microsoft.
    }

    private val environment = OrtEnvironment.getEnvironment()
    private val options = OrtSession.SessionOptions().apply { registerCustomOpLibrary("libadderctl.so") }
    private val session = environment.createSession(model, options)
    private var pixels = ByteBuffer.allocateDirect(0)

    init {
        require("adderctl.bgr" !in session.metadata.customMetadata) { "A bitmap is RGB: export without --bgr." }
    }

    /** [bitmap] may have any size: the model crops and resizes it. Call this from one thread at a time. */
    fun classify(bitmap: Bitmap): Guess {
        val packed = bitmap.config == Bitmap.Config.ARGB_8888 && bitmap.rowBytes == 4 * bitmap.width
        val rgba = if (packed) bitmap else bitmap.copy(Bitmap.Config.ARGB_8888, false)
        if (pixels.capacity() != rgba.byteCount) pixels = ByteBuffer.allocateDirect(rgba.byteCount)
        pixels.rewind()
        rgba.copyPixelsToBuffer(pixels)
        pixels.rewind()

        val shape = longArrayOf(1, rgba.height.toLong(), rgba.width.toLong(), 4)
        val scores = OnnxTensor.createTensor(environment, pixels, shape, OnnxJavaType.UINT8).use { input ->
            session.run(mapOf(session.inputNames.first() to input)).use { outputs ->
                val buffer = (outputs.get(0) as OnnxTensor).floatBuffer
                FloatArray(buffer.remaining()).also { buffer.get(it) }
            }
        }
        check(scores.size == labels.size) { "The model has ${scores.size} classes, but there are ${labels.size} labels." }
        val best = scores.indices.maxBy { scores[it] }
        return Guess(labels[best], 1 / scores.map { exp(it - scores[best]) }.sum())
    }

    override fun close() {
        session.close()
        options.close()
    }
}
