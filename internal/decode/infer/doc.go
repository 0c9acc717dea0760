// Package infer chooses column types. It profiles each file's values, in a way that does not depend on their order,
// settles the schema from the profiles, the hints and the stored table, and fits the values into it. What does not
// fit is rescued.
package infer
