// Package pipeline turns the control table into a checked graph of tables and the flows that write them. Beneath it,
// flow does one batch of each kind of flow, with the SQL that rules, cdc and refresh build.
package pipeline
