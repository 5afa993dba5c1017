// Reads the two kinds of value in a model's metadata, which is JSON.
#pragma once

namespace runner {

// The number, or the list of up to `most` numbers, under `key` in an object. Returns how many, or 0.
int ReadNumbers(const char* object, const char* key, double* values, int most);

// Turns a list of strings, in place, into UTF-8 texts that follow one another. Returns how many, or -1.
int UnpackStrings(char* list);

}  // namespace runner
