// Package record holds what every reader of a format needs: records and their values, a window that slides over a
// file, the parsing of numbers and dates, and the cleaning of names.
package record
