package reconcile_test

import (
	"flag"
	"os"
	"runtime/debug"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// TestPromisesHoldInRandomHistories drives the real reconciler, ledger and
// decision table through a modelled cluster and node. The model keeps its own
// account of whose data is on each disk, and judges every write against it.
//
// It is seeded. MODEL_STEPS runs fresh histories until that many steps are done.
func TestPromisesHoldInRandomHistories(t *testing.T) {
	setDefault(t, "rapid.steps", "150")
	setDefault(t, "rapid.nofailfile", "true")
	var total tally
	property := func(rt *rapid.T) {
		w := newWorld(rt, &total)
		defer w.close()
		actions := w.actions()
		rt.Repeat(map[string]func(*rapid.T){
			"step": func(rt *rapid.T) {
				w.t = rt
				w.step(actions)
			},
		})
		w.t = rt
		w.converge()
	}
	if steps, _ := strconv.Atoi(os.Getenv("MODEL_STEPS")); steps > 0 {
		for total.steps < steps && !t.Failed() {
			rapid.Check(t, property)
		}
	} else {
		setDefault(t, "rapid.seed", "1")
		setDefault(t, "rapid.checks", "400")
		rapid.Check(t, property)
	}
	t.Logf("%+v", total)
	// A model that never reaches the dangerous places proves nothing.
	for what, count := range map[string]int{
		"paused wipes": total.pausedWipes, "delayed wipes": total.delayedWipes, "rescues in time": total.rescuesInTime,
		"rescues that came too late": total.rescuesTooLate, "cleared reservations": total.reservationsCleared,
		"retirements that joined a wipe": total.joinedWipes, "records of clean volumes": total.cleanRecords, "records of unwiped ones": total.unwipedRecords,
		"wipes of tenant data": total.wipes, "rescues in mid-wipe": total.rescues, "crashes": total.crashes,
		"lost replies": total.lostReplies, "removals for absence": total.absences, "retirements": total.retirements,
		"restores of etcd": total.etcdRestores, "restores of the ledger": total.ledgerRestores, "copied PVs": total.copies,
		"stripes": total.stripes, "partitions": total.partitioned, "encrypted layouts": total.encrypted,
		"layouts taken apart": total.rebuilt + total.brokenUp, "erasures of a key": total.keysDestroyed + total.erasedWithoutDisk,
		"burn-ins": total.burnIns, "burn-ins that found data": total.burnInsOnData,
		"writes to a spare": total.strayWrites, "pauses that vanished": total.lostPauses,
		"hand-made PVs": total.handMade, "adoptions": total.adoptions, "grown disks": total.growths, "writes during a job": total.racingWrites,
	} {
		if count == 0 && !t.Failed() {
			t.Errorf("the histories held no %s", what)
		}
	}
}

// The histories keep little and allocate much, so the default would collect all the time.
func init() { debug.SetGCPercent(800) }

// tally counts what the histories went through.
type tally struct {
	brakeTally
	recordTally
	keyTally
	layoutTally
	burnIns, burnInsOnData                                                                        int
	histories, steps, wipes, rescues, crashes, lostReplies, absences, retirements                 int
	etcdRestores, ledgerRestores, copies, handMade, adoptions, growths, racingWrites, strayWrites int
}

// setDefault leaves a flag alone if the command line gave it.
func setDefault(t *testing.T, name, value string) {
	t.Helper()
	if f := flag.Lookup(name); f.Value.String() == f.DefValue {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
}
