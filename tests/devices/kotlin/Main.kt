import android.graphics.Bitmap
import java.io.File

/** MODEL FRAME.rgba WIDTH HEIGHT LABEL... */
fun main(arguments: Array<String>) {
    val (model, frame, width, height) = arguments
    val bitmap = Bitmap(width.toInt(), height.toInt(), File(frame).readBytes())
    Classifier(File(model).readBytes(), arguments.drop(4)).use { classifier ->
        val guess = classifier.classify(bitmap)
        check(classifier.classify(bitmap) == guess)
        println("${guess.label} ${guess.confidence}")
    }
}
