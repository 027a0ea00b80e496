package tenancy

import (
	"slices"
	"testing"
)

// order has the rows of line and then of handovers, each below its condition and its result.
var order = []Row{
	// The agent noted it just before creating it, or it guards a retired volume. Result: link it, and try the table
	// again.
	"the PV that the record expects",
	// It has no stamp. If there is a record, the PV is newer than any that it knows, and is unclaimed or has a live
	// claim. Result: adopt it.
	"another provisioner's new PV",
	// The ledger was lost, and the PV is no copy. Result: believe what its marks say of its claim and its data. Data
	// that was open to any claim is held.
	"our own PV, and no record",
	// Its UID is not the record's, or its marks name another UID. Result: doubt.
	"another PV",
	// Its stamp is neither the record's nor the one before. Result: doubt.
	"another stamp",
	// The record has this claim, and has not seen it released if it is Bound now. Result: nothing changes.
	"the same claim",
	// The volume was clean, the claim did not take a taint's place, and the PV does not say that it is in doubt.
	// Result: a new tenancy.
	"a claim on a volume that held nobody's data",
	// A live read finds the claim, which is not in doubt. The PV has the record's stamp, or the record has the data
	// open to this claim. Result: a new tenancy, which ends any doubt.
	"a live claim that was let in",
	// None of the above applies. Result: doubt.
	"any other claim",
	// It is unclaimed, but had a claim, or the time of its phase has changed. Result: the volume is used.
	"a claim has come and gone",
	// It is unclaimed, and nothing shows that it has stayed so. Result: the volume is unwatched.
	"a claim may have come and gone",
	// Its claimRef has the owner's name and no UID. Result: that claim may have the data.
	"reserved for its owner",
	// A claim has just gone from a PV that has the record's stamp, and the PV is now reserved, or has no claimRef
	// and the policy Retain. Result: the named claim may have the data, or any claim.
	"an admin re-opened it",
	// The data was open to one claim, and the PV no longer names it. Result: the volume is used again.
	"its reservation has changed",
}

func TestTheRowsAreInOrder(t *testing.T) {
	if !slices.Equal(Rows(), order) {
		t.Errorf("the rows are %q, want %q", Rows(), order)
	}
}
