package usage

import (
	"fmt"
	"slices"
)

// Usage is what is known of one volume's contents.
type Usage struct {
	state        State
	neverOffered bool
	found        string
}

// New is the usage of a volume that the node has never seen.
func New() Usage { return Usage{state: Unconfirmed, neverOffered: true} }

// State is the usage's row of the table.
func (u Usage) State() State { return u.state }

// Is reports whether the state is one of these.
func (u Usage) Is(states ...State) bool { return slices.Contains(states, u.state) }

// Clean reports whether diskwarden itself checked or wiped the volume.
func (u Usage) Clean() bool { return u.Is(Clean, Residue) }

// HoldsData reports whether only a wipe or an admin can free the volume.
func (u Usage) HoldsData() bool { return u.Is(Used, PartlyWiped, PartlyCopied) }

// NeverOffered holds while whatever is on the volume came with it, and so
// cannot be a tenant's or the host's. A class's existingData, and its firstCheck
// Sample, apply only then.
func (u Usage) NeverOffered() bool { return u.neverOffered }

// Found is what a content check found, for the status.
func (u Usage) Found() string { return u.found }

// After is the usage once the event has happened.
func (u Usage) After(event Event) Usage {
	next, changes := table[u.state][event]
	// Looking at a volume, and beginning to wipe it, bring nobody's data to it.
	harmless := slices.Contains([]Event{Sampled, ReadInFull, FoundData, Grown, Unwatched, WipeBegun, Withdrawn}, event)
	proofLost := next == Unconfirmed || u.state == Unconfirmed && event == Unwatched
	u.neverOffered = u.neverOffered && harmless && !proofLost
	if changes {
		u.state, u.found = next, ""
	}
	if slices.Contains([]Event{Claimed, WasClaimed, UsedByHost, Vanished}, event) {
		u.found = ""
	}
	return u
}

// Finding is After(FoundData), with what was found.
func (u Usage) Finding(what string) Usage {
	u = u.After(FoundData)
	if u.state == Used {
		u.found = what
	}
	return u
}

// Verified is the usage once a wipe has been proven. Without a proof it stays
// as it is.
func (u Usage) Verified(proof Proof) Usage {
	switch {
	case !proof.Valid(), u.state != PartlyWiped:
		return u
	case proof.stored.Residue:
		return u.After(wipeLeftResidue)
	default:
		return u.After(wipeVerified)
	}
}

// Stored is a Usage as the ledger's files hold it.
type Stored struct {
	Usage        State  `json:"usage"`
	NeverOffered bool   `json:"neverOffered,omitempty"`
	Found        string `json:"found,omitempty"`
	Residue      bool   `json:"residue,omitempty"`
}

// Stored gives the form for the ledger, in which Residue is a kind of Clean.
func (u Usage) Stored() Stored {
	stored := Stored{Usage: u.state, NeverOffered: u.neverOffered, Found: u.found}
	if u.state == Residue {
		stored.Usage, stored.Residue = Clean, true
	}
	return stored
}

// Load reads what the ledger stored.
func (s Stored) Load() (Usage, error) {
	if s.Usage == "Unchecked" || s.Usage == "Unverified" { // formats 1 and 2
		s.Usage = Unconfirmed
	}
	if _, known := table[s.Usage]; !known {
		return Usage{}, fmt.Errorf("%q is not a usage", s.Usage)
	}
	u := Usage{state: s.Usage, neverOffered: s.NeverOffered, found: s.Found}
	if s.Usage == Clean && s.Residue {
		u.state = Residue
	}
	return u, nil
}
