package tenancy_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// This is the proof of the first two promises. The search tries each event of events_test.go in
// every state, until no new state appears, and judge_test.go judges each pass of the agent. The
// agent is the real code of the packages usage, tenancy and decide, and may die after any write.
// agent_test.go stands in for package reconcile around it, world_test.go has the states, and
// follow in search_test.go calls the judge.

func TestThePromisesHoldInEveryState(t *testing.T) {
	for _, sc := range scopes() {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			s := newSearch(sc)
			if err := s.run(); err != nil {
				t.Fatal(err)
			}
			t.Logf("%s: %d states, %d different passes of the agent, and %d steps that left the bound", sc.name, len(s.states), len(s.passes), s.outOfBound)
		})
	}
}

// A row that lets something through keeps a needless fault away, since doubt is the default.
func TestTheProofNeedsEveryRow(t *testing.T) {
	prevents := map[tenancy.Row]error{
		"the PV that the record expects":              errDoubt,
		"another provisioner's new PV":                errDoubt,
		"our own PV, and no record":                   errDoubt,
		"another PV":                                  errLeak,
		"another stamp":                               errLeak,
		"the same claim":                              errDoubt,
		"a claim on a volume that held nobody's data": errDoubt,
		"a live claim that was let in":                errDoubt,
		"any other claim":                             errLoss,
		"a claim has come and gone":                   errWithheld,
		"a claim may have come and gone":              errLeak,
		"reserved for its owner":                      errWithheld,
		"an admin re-opened it":                       errWithheld,
		"its reservation has changed":                 errLeak,
	}
	for _, row := range tenancy.Rows() {
		t.Run(string(row), func(t *testing.T) {
			defer tenancy.Without(row)()
			var fault error
			for _, sc := range scopes() {
				if fault == nil {
					fault = newSearch(sc).run()
				}
			}
			if fault == nil || !errors.Is(fault, prevents[row]) {
				t.Errorf("without this row, want %v; got %v", prevents[row], fault)
			}
		})
	}
}

// scope is one world to search. All the events together have too many states for a quick test.
type scope struct {
	name     string
	events   []event
	settings []settings
	// calm histories have crashes but no restore, among people who follow the manual.
	calm bool
	// oldBackups restores every old backup in every state, as backups_test.go describes.
	oldBackups bool
	// promptBinder leaves out the moments between an edit of the PV and its new phase.
	promptBinder bool
	// before129 is an API server that gives no time for a phase.
	before129 bool
	// copies also asks of each claimed PV whether it may be the source of a copy.
	copies bool
}

// scopes gives larger ones in their place with PROOF=long, which make soak sets.
func scopes() []scope {
	every := []settings{{false, 0}, {false, approveWipe}, {false, approveReuse}, {true, 0}, {true, approveWipe}, {true, approveReuse}}
	// To save time, each approval is tried under one policy only.
	eachOnce := []settings{{false, 0}, {false, approveWipe}, {true, 0}, {true, approveReuse}}
	edited := slices.Concat(life, edits, []event{marksAreStripped, ledgerIsLost})
	recent := slices.Concat(life, recentBackups, []event{marksAreStripped, ledgerIsLost})
	all := []scope{
		{name: "calm", events: calm, settings: every, calm: true},
		{name: "calm, before 1.29", events: calm, settings: every, calm: true, before129: true},
		{name: "edits", events: edited, settings: every},
		{name: "old backups", events: life, settings: eachOnce, oldBackups: true, promptBinder: true, copies: true},
		{name: "recent backups", events: recent, settings: every, promptBinder: true},
		{name: "edits, before 1.29", events: edited, settings: every, before129: true},
		{name: "copies", events: slices.Concat(life, copies, edits, []event{marksAreStripped, ledgerIsLost}), settings: eachOnce, promptBinder: true, copies: true},
	}
	if os.Getenv("PROOF") != "long" {
		return all
	}
	return []scope{
		{name: "all backups", events: recent, settings: every, oldBackups: true, promptBinder: true},
		{name: "all backups, before 1.29", events: recent, settings: every, oldBackups: true, promptBinder: true, before129: true},
		{name: "copies and old backups", events: slices.Concat(life, copies), settings: eachOnce, oldBackups: true, promptBinder: true, copies: true},
		{name: "recent backups, slow binder", events: recent, settings: every},
	}
}
