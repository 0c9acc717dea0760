// Package fault tells transient errors from final ones, retries the first kind, and suggests the name that
// a person most likely meant.
package fault
