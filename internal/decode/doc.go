// Package decode turns source files and messages into typed parts that an engine reads without guessing. Beneath it
// are the values that readers give (record), the choice of types (infer), and one package a format.
package decode
