package android.graphics

import java.nio.Buffer
import java.nio.ByteBuffer

/** Plays Android's, whose ARGB_8888 pixels lie in memory as red, green, blue and alpha. */
class Bitmap(val width: Int, val height: Int, private val rgba: ByteArray) {
    enum class Config { ARGB_8888 }

    val config: Config? = Config.ARGB_8888
    val rowBytes = 4 * width
    val byteCount = rowBytes * height

    fun copy(config: Config, isMutable: Boolean): Bitmap = error("needless copy to $config, $isMutable")

    fun copyPixelsToBuffer(buffer: Buffer) {
        (buffer as ByteBuffer).put(rgba)
    }
}
