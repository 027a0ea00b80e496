package usage

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

var (
	events = []Event{
		Claimed, WasClaimed, UsedByHost, Exposed, Vanished, Contradicted, Unwatched, Grown, FoundData,
		Sampled, ReadInFull, WipeBegun, CopyBegun, CopyVerified, wipeVerified, wipeLeftResidue, Accept, Offered, Withdrawn,
	}
	disk = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}
)

type cell struct {
	state State
	event Event
}

// grid spells out every cell, and a dot means that the state stays. The events of its first part can
// only make a volume less safe to offer. Only those of the second lead to a bindable state.
const grid = `
State        | claimed | was claimed | used by the host | vanished | found data | exposed     | contradicted | unwatched   | grown       | withdrawn | wipe begun  | copy begun   | copy verified
Unconfirmed  | Used    | Used        | Used             | Used     | Used       | ·           | ·            | ·           | ·           | ·         | PartlyWiped | ·            | ·
Clean        | Used    | Used        | Used             | Used     | Used       | Unconfirmed | Unconfirmed  | Unconfirmed | Unconfirmed | ·         | PartlyWiped | PartlyCopied | ·
Residue      | Used    | Used        | Used             | Used     | ·          | Used        | Unconfirmed  | Unconfirmed | Unconfirmed | ·         | PartlyWiped | PartlyCopied | ·
Accepted     | Used    | Used        | Used             | Used     | ·          | Used        | Used         | Used        | Used        | Used      | PartlyWiped | ·            | ·
Used         | ·       | ·           | ·                | ·        | ·          | ·           | ·            | ·           | ·           | ·         | PartlyWiped | ·            | ·
PartlyWiped  | Used    | ·           | ·                | ·        | ·          | ·           | ·            | ·           | ·           | ·         | ·           | ·            | ·
PartlyCopied | Used    | ·           | ·                | ·        | ·          | ·           | ·            | ·           | ·           | ·         | PartlyWiped | ·            | Used

State        | sampled | read in full | wipe verified | wipe left residue | accepted | offered
Unconfirmed  | Clean   | Clean        | ·             | ·                 | Accepted | ·
Clean        | ·       | ·            | ·             | ·                 | Accepted | ·
Residue      | ·       | ·            | ·             | ·                 | Accepted | ·
Accepted     | ·       | ·            | ·             | ·                 | ·        | ·
Used         | ·       | ·            | ·             | ·                 | Accepted | ·
PartlyWiped  | ·       | ·            | Clean         | Residue           | Accepted | ·
PartlyCopied | ·       | ·            | ·             | ·                 | ·        | ·
`

func expectedCells() map[cell]State {
	cells := map[cell]State{}
	var header []string
	for line := range strings.Lines(grid) {
		row := strings.Split(line, "|")
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if row[0] == "State" {
			header = row
			continue
		}
		for i, next := range row[1:] {
			cells[cell{State(row[0]), Event(header[i+1])}] = State(strings.Replace(next, "·", row[0], 1))
		}
	}
	return cells
}

func TestEveryStateAgainstEveryEvent(t *testing.T) {
	want := expectedCells()
	if len(want) != len(table)*len(events) {
		t.Errorf("the grid has %d cells, for %d states and %d events", len(want), len(table), len(events))
	}
	for state := range table {
		for _, event := range events {
			if got := (Usage{state: state}).After(event).State(); got != want[cell{state, event}] {
				t.Errorf("%s, %s: got %s, want %s", state, event, got, want[cell{state, event}])
			}
		}
	}
}

func TestOnlyAWipeOrAnAdminFreesAVolumeThatHoldsData(t *testing.T) {
	for state := range table {
		for _, event := range events {
			before := Usage{state: state}
			if after := before.After(event); before.HoldsData() && !after.HoldsData() && event != wipeVerified && event != wipeLeftResidue && event != Accept {
				t.Errorf("%s, %s: it became %s", state, event, after.State())
			}
		}
	}
}

func TestNothingThatMayHaveBroughtDataLeavesAVolumeBindable(t *testing.T) {
	for state := range table {
		for _, event := range []Event{Claimed, WasClaimed, UsedByHost, Exposed, Vanished, Contradicted} {
			if after := (Usage{state: state, neverOffered: true}).After(event); after.Bindable() || after.NeverOffered() {
				t.Errorf("%s, %s: it became %+v", state, event, after)
			}
		}
	}
}

type evidence struct {
	level  cleaner.Level
	volume discovery.Identity
}

func (e evidence) Report() cleaner.Report       { return cleaner.Report{Level: e.level} }
func (evidence) Remains() string                { return "" }
func (evidence) Unchecked() string              { return "" }
func (e evidence) Identity() discovery.Identity { return e.volume }

func TestAWipeIsVerifiedOnlyByTheCleanersProofOfThatVolume(t *testing.T) {
	begun := New().After(Claimed).After(WipeBegun)
	other := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.2"}}}
	for _, wrong := range []Evidence{cleaner.Proof{}, evidence{cleaner.LevelClear, other}} {
		if proof, err := Prove(wrong, disk, true, time.Now()); !errors.Is(err, discovery.ErrOtherVolume) || begun.Verified(proof).Bindable() {
			t.Errorf("%+v gave %v, and the usage %s", wrong, err, begun.Verified(proof).State())
		}
	}
	for level, want := range map[cleaner.Level]State{
		cleaner.LevelSignatures: Residue, cleaner.LevelUnverified: Residue,
		cleaner.LevelZeroed: Clean, cleaner.LevelClear: Clean, cleaner.LevelKeyDestroyed: Clean, cleaner.LevelPurge: Clean,
	} {
		proof, err := Prove(evidence{level, disk}, disk, true, time.Now())
		if got := begun.Verified(proof).State(); err != nil || got != want {
			t.Errorf("a wipe to level %s gave %v and %s, want %s", level, err, got, want)
		}
		if begun.After(Claimed).Verified(proof).Bindable() {
			t.Errorf("a wipe to level %s covers a claim that came after it began", level)
		}
	}
}

func TestEveryUsageIsStoredUnderAFixedName(t *testing.T) {
	fixed := []State{"Unchecked", "Unconfirmed", "Clean", "Unverified", "Accepted", "Used", "PartlyWiped", "PartlyCopied"}
	for state := range table {
		u := Usage{state: state, found: "ext4"}
		if loaded, err := u.Stored().Load(); err != nil || loaded != u || !slices.Contains(fixed, u.Stored().Usage) {
			t.Errorf("%+v is stored as %+v, and loads as %+v, %v", u, u.Stored(), loaded, err)
		}
	}
	for _, name := range []State{"Unchecked", "Unverified"} {
		if loaded, err := (Stored{Usage: name}).Load(); err != nil || !loaded.Is(Unconfirmed) {
			t.Errorf("%s of an earlier format loads as %+v, %v", name, loaded, err)
		}
	}
	if _, err := (Stored{Usage: "Spotless"}).Load(); err == nil {
		t.Error("an unknown usage was loaded")
	}
}
