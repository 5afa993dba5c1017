package android.system

object Os {
    fun setenv(name: String, value: String, overwrite: Boolean) = check(System.getenv(name) == value && !overwrite)
}
