// Package ops holds what people do to a workspace besides running it: plan a change, explain a stream, compact,
// vacuum, verify, back up and drop. Beneath it, catalog answers questions about tables, propose samples a new source,
// and access says who may do what.
package ops
