// Package lake is the commit protocol.
//
// A target table and its companions (its quarantine, CDC events, a view's state) form a group with
// one journal. A batch writes its data files, then creates the journal's next record, which holds
// the flows' progress and the Delta actions. Creating that record is the one commit point: whoever
// opens the group next copies the actions into the Delta logs if the writer did not get to it.
// So rows and progress move together, and of two rival writers exactly one wins.
package lake
