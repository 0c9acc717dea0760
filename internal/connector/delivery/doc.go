// Package delivery holds what the sinks share: a query's rows as a batch, their form as text, the folder that is
// written to, and the rules by which a table decides whether a batch may come next.
package delivery
