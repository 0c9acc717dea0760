// Package decode turns source files and messages into typed parts that an engine reads without guessing. Beneath it
// are the values that readers give (record), the choice of types (infer), and one package a format.
//
// A format declares its name, extensions and abilities by one call of register, as in avro.go. The decoder asks
// only for abilities. A new format also needs its name among the choices of the control table's format field.
package decode
