package ledger

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/transfer"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Incoming is the copy that a spare has been taken for. It ends with its order, and once
// a claim, the host or a wipe may have had the spare.
type Incoming struct {
	ID marks.CopyID `json:"id"`
	// Claim, as namespace/name, and ClaimUID are whose data it is.
	Claim    string    `json:"claim"`
	ClaimUID types.UID `json:"claimUID"`
	// Zeros says that every byte of the spare was known to be zero when it was taken.
	Zeros      bool                `json:"zeros,omitempty"`
	Checkpoint transfer.Checkpoint `json:"checkpoint,omitzero"`
	// Done is the last pass that has ended well, and Outcome is that of the last that has ended.
	Done    marks.CopyPass    `json:"done,omitempty"`
	Outcome marks.CopyOutcome `json:"outcome,omitzero"`
	// Failure is why it cannot be finished.
	Failure string `json:"failure,omitempty"`
}

// Follows reports whether this is the copy that the order is for.
func (in Incoming) Follows(order marks.CopyOrder) bool {
	return in.ID == order.ID && in.Claim == order.Claim && in.ClaimUID == order.ClaimUID
}

// Ended reports whether nothing more is to be written in that pass.
func (in Incoming) Ended(pass marks.CopyPass) bool {
	return in.Failure != "" || in.Done == pass || in.Done == marks.FinalPass
}

// Copied is the record once a pass of its copy has ended well. After the final one, the
// data is the claim's own, behind that door, and a reservation for the claim hands it on.
func (r Record) Copied(pass marks.CopyPass, outcome marks.CopyOutcome, door discovery.Door) Record {
	r.Incoming.Done, r.Incoming.Outcome = pass, outcome
	if pass != marks.FinalPass {
		return r
	}
	r.Incoming.Checkpoint = transfer.Checkpoint{}
	r.Owner, r.Tenant = r.Incoming.Claim, Tenant{UID: r.Incoming.ClaimUID, Name: r.Incoming.Claim, Door: door}
	return r.After(usage.CopyVerified)
}
