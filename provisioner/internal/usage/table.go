// Package usage owns what is known of a volume's contents, as one table of
// states and events, and a small one for bytes that join or leave a layout. Nothing
// else can change a Usage, and only Bindable says whether a claim may have the
// volume. It reads no clock, disk or API server.
//
// To check the promise of no leak, look for the cells that lead to a bindable
// state: each follows a check, a verified wipe, or the choice of an admin.
package usage

// State is one row of the table.
type State string

// The states.
const (
	// Unconfirmed may well be clean, but the node does not know all of its
	// history. Reading it decides.
	Unconfirmed State = "Unconfirmed"
	// Clean was checked or wiped, and no claim has had it since.
	Clean State = "Clean"
	// Residue is Clean after a wipe that leaves bytes other than zero, so that
	// a content check proves nothing.
	Residue State = "Residue"
	// Accepted may hold data, and an admin chose to offer it as it is.
	Accepted State = "Accepted"
	// Used holds data, or may.
	Used State = "Used"
	// PartlyWiped is Used, and a wipe has begun to destroy that data.
	PartlyWiped State = "PartlyWiped"
	// PartlyCopied is a spare that may hold part of a copy. Nobody can accept that.
	PartlyCopied State = "PartlyCopied"
)

// Event is one column of the table.
type Event string

// The events. Those of a verified wipe take a Proof: see Verified.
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
	// Unwatched: someone may have written to it. It was away from the node, another
	// provisioner offered it, its count of writes moved, or a claim may have gone unseen.
	Unwatched Event = "unwatched"
	// Grown: a device has gained bytes that nothing has looked at.
	Grown Event = "grown"
	// FoundData: a content check found something.
	FoundData Event = "found data"
	// Sampled: a directory is empty, or a sample found nothing on a device that was
	// never offered, and whose class's firstCheck asks for no more.
	Sampled Event = "sampled"
	// ReadInFull: reading every byte found nothing.
	ReadInFull Event = "read in full"
	// WipeBegun: the first byte is about to be destroyed.
	WipeBegun Event = "wipe begun"
	// CopyBegun: the first byte of a copy is about to be written. CopyVerified: all of it has been read back.
	CopyBegun    Event = "copy begun"
	CopyVerified Event = "copy verified"
	// Accept: an admin chose to offer it with its data.
	Accept Event = "accepted"
	// Offered: a PV has become bindable.
	Offered Event = "offered"
	// Withdrawn: the agent itself ended its PV.
	Withdrawn Event = "withdrawn"

	wipeVerified    Event = "wipe verified"
	wipeLeftResidue Event = "wipe left residue"
)

// table lists, for each state, the events that change it. Any other event
// leaves the state as it is.
var table = map[State]map[Event]State{
	Unconfirmed: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		WipeBegun: PartlyWiped,
		Sampled:   Clean, ReadInFull: Clean, Accept: Accepted,
	},
	Clean: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, FoundData: Used,
		Exposed: Unconfirmed, Contradicted: Unconfirmed, Unwatched: Unconfirmed, Grown: Unconfirmed,
		WipeBegun: PartlyWiped, CopyBegun: PartlyCopied,
		Accept: Accepted,
	},
	Residue: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used, Exposed: Used,
		Contradicted: Unconfirmed, Unwatched: Unconfirmed, Grown: Unconfirmed,
		WipeBegun: PartlyWiped, CopyBegun: PartlyCopied,
		Accept: Accepted,
	},
	Accepted: {
		Claimed: Used, WasClaimed: Used, UsedByHost: Used, Vanished: Used,
		Exposed: Used, Contradicted: Used, Unwatched: Used, Grown: Used, Withdrawn: Used,
		WipeBegun: PartlyWiped,
	},
	Used: {
		WipeBegun: PartlyWiped,
		Accept:    Accepted,
	},
	PartlyWiped: {
		Claimed:      Used,
		wipeVerified: Clean, wipeLeftResidue: Residue, Accept: Accepted,
	},
	PartlyCopied: {
		Claimed: Used, CopyVerified: Used,
		WipeBegun: PartlyWiped,
	},
}

// Bindable reports whether the contents allow a claim to have the volume.
func (u Usage) Bindable() bool { return u.Is(Clean, Residue, Accepted) }
