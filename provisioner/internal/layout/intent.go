package layout

import (
	"errors"
	"reflect"
	"slices"
)

// Work is a destructive step on a layout.
type Work string

// The kinds of work.
const (
	// Build formats the layout's disks.
	Build Work = "Build"
	// Rekey formats one volume, whose key was destroyed, under a new one.
	Rekey Work = "Rekey"
	// TakeApart ends the layout.
	TakeApart Work = "TakeApart"
)

// Cause is why work was ordered. It is for people, and nothing branches on it.
type Cause string

// The causes.
const (
	CauseClass        Cause = "its class says prepare"
	CauseKeyDestroyed Cause = "its key was destroyed"
	CauseOutdated     Cause = "its class asks for another shape"
	CauseBroken       Cause = "it can no longer be put together"
	CauseErasure      Cause = "a retired disk of it is to be erased"
	CauseRival        Cause = "a PV has one of its disks"
	CauseVoidBuild    Cause = "the intent to build it is void"
)

// ErrVoid stops work whose intent rests on something that is no longer true.
var ErrVoid = errors.New("the facts that the work was ordered on have changed")

// Intent is an order for work on a layout. It is in the layout's file before the first
// destructive write, and each such write requires that it still is, and still holds.
type Intent struct {
	Work  Work  `json:"work"`
	Cause Cause `json:"cause"`
	// Volume is the number of the volume to Rekey.
	Volume int `json:"volume,omitempty"`
	// Contents is the usage of the bytes that the work reshapes, at their worst.
	Contents string `json:"contents"`
	// Facts are the ledger's records that the order rests on.
	Facts []Fact `json:"facts,omitempty"`
	// Ending is for TakeApart.
	Ending Ending `json:"ending,omitzero"`
}

// Fact is one record of the ledger, as far as an intent rests on it. It is zero where there was none.
type Fact struct {
	Record   string `json:"record,omitempty"`
	Stamp    int64  `json:"stamp,omitempty"`
	Usage    string `json:"usage,omitempty"`
	PV       string `json:"pv,omitempty"`
	WipeOwed bool   `json:"wipeOwed,omitempty"`
	Retired  bool   `json:"retired,omitempty"`
	Cordoned bool   `json:"cordoned,omitempty"`
}

// Ending is how a layout stood when it was to be taken apart, and what follows for its disks.
type Ending struct {
	Stage     Stage     `json:"stage"`
	Condition Condition `json:"condition"`
	Keys      []Key     `json:"keys,omitempty"`
	// Erase allows its keys and labels to be destroyed.
	Erase bool `json:"erase,omitempty"`
	// These go into its disks' records: see ledger.Leftover.
	WipeOwed bool `json:"wipeOwed,omitempty"`
	Noise    bool `json:"noise,omitempty"`
	StripeOf int  `json:"stripeOf,omitempty"`
}

// Equal reports whether two intents order the same, on the same facts. Either may be nil.
func (i *Intent) Equal(o *Intent) bool { return reflect.DeepEqual(i, o) }

// Fits reports whether the work may begin on a layout that stands so. A build has one
// intent from its plan to its end, so only the one that is stored fits.
func (i *Intent) Fits(s Status) bool {
	switch i.Work {
	case Build:
		return s.Stage != Built && i.Equal(s.Intent)
	case Rekey:
		exists := i.Volume >= 1 && i.Volume <= len(s.Keys)
		return s.Stage == Built && exists && s.Keys[i.Volume-1] == KeyDestroyed
	case TakeApart:
		return s.Stage == i.Ending.Stage && s.Condition == i.Ending.Condition && slices.Equal(s.Keys, i.Ending.Keys)
	default:
		return false
	}
}

// Covers reports whether the work would write to a volume. A nil Intent covers none.
func (i *Intent) Covers(v Volume) bool { return i != nil && (i.Work != Rekey || i.Volume == v.Number) }
