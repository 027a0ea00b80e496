// Package usage owns what is known of a volume's contents, as one table of
// states and events. Nothing else can change a Usage, and only Bindable says
// whether a claim may have the volume. It reads no clock, disk or API server.
//
// To check the promise of no leak, look for the cells that lead to a bindable
// state: each follows a check, a verified wipe, or the choice of an admin or
// of the provisioner before.
package usage

// State is one row of the table.
type State string

// The states.
const (
	// Unchecked has no history. A sample of its contents decides.
	Unchecked State = "Unchecked"
	// Unconfirmed may well be clean, but there is a gap in the proof. Reading
	// every byte decides.
	Unconfirmed State = "Unconfirmed"
	// Clean was checked or wiped, and no claim has had it since.
	Clean State = "Clean"
	// Residue is Clean after a wipe that leaves bytes other than zero, so that
	// a content check proves nothing.
	Residue State = "Residue"
	// Unverified was already offered when the node first saw it.
	Unverified State = "Unverified"
	// Accepted may hold data, and an admin chose to offer it as it is.
	Accepted State = "Accepted"
	// Used holds data, or may.
	Used State = "Used"
	// PartlyWiped is Used, and a wipe has begun to destroy that data.
	PartlyWiped State = "PartlyWiped"
)

// Event is one column of the table.
type Event string

// The events. A verified wipe is one more, and takes a Proof: see Verified.
const (
	// Claimed: a claim has the volume now.
	Claimed Event = "claimed"
	// WasClaimed: a PV shows that a claim had the volume, or that it holds data.
	WasClaimed Event = "was claimed"
	// UsedByHost: something on the node has mounted, mapped or opened it.
	UsedByHost Event = "used by the host"
	// Exposed: the tenant of another PV may have reached it.
	Exposed Event = "exposed"
	// Vanished: its PV is gone, and anything may have happened to it unseen.
	Vanished Event = "vanished"
	// Contradicted: its PV and the ledger tell different histories.
	Contradicted Event = "contradicted"
	// Unwatched: for a while nobody could tell whether it had a claim, or it
	// was away from the node.
	Unwatched Event = "unwatched"
	// Grown: a device has gained bytes that nothing has looked at.
	Grown Event = "grown"
	// FoundData: a content check found something.
	FoundData Event = "found data"
	// Sampled: a sample found nothing.
	Sampled Event = "sampled"
	// ReadInFull: reading every byte found nothing.
	ReadInFull Event = "read in full"
	// WipeBegun: the first byte is about to be destroyed.
	WipeBegun Event = "wipe begun"
	// Accept: an admin chose to offer it with its data.
	Accept Event = "accepted"
	// Adopted: a PV that the ledger does not know already offers it.
	Adopted Event = "adopted"
	// Offered: a PV has become bindable.
	Offered Event = "offered"
	// Withdrawn: the agent itself ended its PV.
	Withdrawn Event = "withdrawn"

	wipeVerified Event = "wipe verified"
)

// table lists, for each state, the events that change it. Any other event
// leaves the state as it is.
var table = map[State]map[Event]State{
	Unchecked: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		Exposed: Unconfirmed, Contradicted: Unconfirmed, Unwatched: Unconfirmed,
		WipeBegun: PartlyWiped,
		Sampled:   Clean, ReadInFull: Clean, Accept: Accepted, Adopted: Unverified,
	},
	Unconfirmed: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		WipeBegun:  PartlyWiped,
		ReadInFull: Clean, Accept: Accepted,
	},
	Clean: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		Exposed: Unconfirmed, Contradicted: Unconfirmed, Unwatched: Unconfirmed, Grown: Unconfirmed,
		WipeBegun: PartlyWiped,
		Accept:    Accepted, Adopted: Unverified,
	},
	Residue: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, Exposed: Used,
		Contradicted: Unconfirmed, Unwatched: Unconfirmed, Grown: Unconfirmed,
		WipeBegun: PartlyWiped,
		Accept:    Accepted, Adopted: Unverified,
	},
	Unverified: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		Exposed: Used, Contradicted: Used, Unwatched: Used, Withdrawn: Used,
		WipeBegun: PartlyWiped,
		Accept:    Accepted,
	},
	Accepted: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used,
		Exposed: Used, Contradicted: Used, Unwatched: Used, Withdrawn: Used,
		WipeBegun: PartlyWiped,
	},
	Used: {
		WipeBegun: PartlyWiped,
		Accept:    Accepted,
	},
	PartlyWiped: {
		Claimed:      Used,
		wipeVerified: Clean, Accept: Accepted,
	},
}

// Bindable reports whether the contents allow a claim to have the volume.
func (u Usage) Bindable() bool { return u.Is(Clean, Residue, Unverified, Accepted) }
