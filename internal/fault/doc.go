// Package fault tells errors that may pass from those that cannot, retries the first kind, and suggests the name that
// a person most likely meant.
package fault
