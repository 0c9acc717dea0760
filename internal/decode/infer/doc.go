// Package infer chooses column types. It profiles each file's values, in a way that does not depend on their order,
// merges the profiles, the hints and the stored table into one schema, and encodes the values in its types. What a
// type cannot hold is rescued.
package infer
