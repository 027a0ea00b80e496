package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

const (
	previousOwner types.UID = "previous owner"
	hostUser      types.UID = "host"
)

// world is one history. Everything runs in turn, so a seed replays it exactly.
type world struct {
	t       *rapid.T
	tally   *tally
	now     time.Time
	api     *api
	node    *node
	judge   *judge
	brakes  *brakes
	records *records
	keys    *keys
	layouts *layouts
	manager *manager
	// entries are the names in the discovery directory that may come and go.
	entries []string
	class   *config.Class
	// faulty is cleared for the end of a history, and while interfering.
	faulty bool
	// ledgerFails says that the last write to the state directory failed.
	ledgerFails bool
	backups     backups
	// nodeUID changes when the Node is registered again.
	nodeUID types.UID

	config   *config.Config
	stateDir string
	// The agent's process: all of it is lost in a crash.
	agent   *reconcile.Reconciler
	queue   map[string]bool
	timers  map[string]time.Time
	jobs    []*job
	alarms  []*alarm
	running *job
}

type job struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
	// orders are the intents that stood when the job was started.
	orders map[string]*order
}

// crash is the panic that stands for kill -9.
type crash struct{}

var bootedAt = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var sharedMetrics = metrics.New(prometheus.NewRegistry())

func newWorld(t *rapid.T, total *tally) *world { return newWorldOf(t, total, false) }

// newWorldOf has the class prepare its disks in any case, and not only in one history of four.
func newWorldOf(t *rapid.T, total *tally, prepares bool) *world {
	total.histories++
	w := &world{t: t, tally: total, now: bootedAt}
	w.api = &api{world: w, pvs: map[string]*pv{}, claims: map[string]*corev1.PersistentVolumeClaim{}, lastRead: map[string]time.Time{}}
	w.api.noPhaseTime = w.draw("before 1.29", 4) == 3
	w.api.policy = pick(w, "policy", corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
	w.judge = newJudge(w)
	w.node = &node{world: w, disks: []*disk{{serial: "A"}, {serial: "B"}, {serial: "C", data: previousOwner, hidden: pick(w, "its data has no label", false, true)}}, madeFor: map[types.UID]*disk{}, everLinked: map[*disk]bool{}, named: map[string]*disk{}}
	w.node.links = map[string]*disk{"a": w.node.disks[0], "b": pick(w, "second disk", w.node.disks...)}

	var err error
	w.config, err = config.Parse([]config.File{{Key: "storageClassMap", Text: fmt.Sprintf(
		"fast: {hostDir: %s, mountDir: %[1]s, volumeMode: Block, existingData: %s, removeAbsent: %s, firstCheck: %s}",
		discoveryDir, pick(w, "existingData", config.Hold, config.Hold, config.Wipe), pick(w, "removeAbsent", config.Approval, config.Approval, config.Automatic),
		pick(w, "firstCheck", config.Full, config.Full, config.Full, config.BurnIn),
	)}}, "/")
	w.must(err)
	w.class = w.config.Classes["fast"]
	w.brakes = newBrakes(w)
	w.records, w.entries = newRecords(w), []string{"a", "b", "c"}
	w.keys, w.manager = &keys{w}, newManager(w)
	w.layouts = newLayouts(w, prepares || w.draw("the class prepares", 4) == 3)
	// Memory, where there is such a directory: a history writes hundreds of files.
	if w.stateDir, err = os.MkdirTemp("/dev/shm", "model"); err != nil {
		w.stateDir, err = os.MkdirTemp("", "model")
	}
	w.must(err)
	if !w.layouts.inUse && w.draw("upstream ran before", 4) == 3 {
		w.inheritFromUpstream()
	}
	w.start()
	w.settle()
	if w.layouts.inUse && w.draw("its layouts are built", 4) > 0 {
		w.letTimePass(4)
	}
	w.faulty = true
	return w
}

func pick[T any](w *world, label string, choices ...T) T {
	return choices[w.draw(label, len(choices))]
}

// draw is uniform, where rapid favours small numbers, and still shrinks to 0.
func (w *world) draw(label string, n int) int {
	var mixed uint64
	for range 3 {
		mixed = (mixed ^ mixed>>29 + rapid.Uint64().Draw(w.t, label)) * 0x9e3779b97f4a7c15
	}
	return int(mixed >> 32 % uint64(n))
}

// chance is true once in n draws, and never without faults.
func (w *world) chance(label string, n int) bool { return w.faulty && w.draw(label, n) == n-1 }

func (w *world) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) advance(seconds int) {
	w.now = w.now.Add(time.Duration(seconds) * time.Second)
	w.alarms = slices.DeleteFunc(w.alarms, func(a *alarm) bool {
		if a.ring != nil && !a.at.After(w.now) {
			a.ring()
			a.ring = nil
		}
		return a.ring == nil
	})
}

type alarm struct {
	at   time.Time
	ring func()
}

func (w *world) after(d time.Duration, ring func()) (stop func() bool) {
	a := &alarm{w.now.Add(d), ring}
	w.alarms = append(w.alarms, a)
	return func() bool { a.ring = nil; return true }
}

func (w *world) enqueue(path string) { w.queue[path] = true }

func (w *world) close() {
	w.kill()
	uuid.SetRand(nil)
	_ = os.RemoveAll(w.stateDir)
}

func (w *world) mayCrash() {
	if w.chance("crash", 120) {
		panic(crash{})
	}
}

// start is the agent's start-up. Its first list of PVs may come from an API
// server that is behind.
func (w *world) start() {
	var self *reconcile.Reconciler
	book, err := ledger.Open(w.stateDir, func(path string, text []byte) error {
		if w.ledgerFails = w.agent != self || w.chance("ledger write fails", 60); w.ledgerFails {
			return errors.New("no space left on device")
		}
		w.mayCrash()
		defer w.mayCrash()
		return os.WriteFile(path, text, 0o600)
	}, slog.New(slog.DiscardHandler))
	w.must(err)
	w.queue, w.timers, w.node.tracked = map[string]bool{}, map[string]time.Time{}, map[string]*disk{}
	self = reconcile.New(reconcile.Options{
		Cluster: w.api, Disks: w.node, Health: w.node, Jobs: noJobs{}, Layouts: struct {
			*manager
			*keys
		}{w.manager, w.keys}, Pauses: w.brakes, Ledger: book, Metrics: sharedMetrics,
		Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return w.now },
		Enqueue: func(path reconcile.Path) { w.enqueue(string(path)) }, Go: w.spawn, RetiredChanged: func() {},
		After: w.after, Rescan: func() {}, RescanAtLeisure: func() {}, Uptime: func() discovery.Uptime { return discovery.Uptime{Boot: "boot", Since: w.now.Sub(bootedAt)} },
	})
	w.agent = self
	w.tellOfNode()
	w.relist()
	w.rescan()
	w.adopt()
}

func (w *world) tellOfNode() {
	w.agent.SetNode(reconcile.Node{Name: "node", UID: w.nodeUID, Labels: map[string]string{corev1.LabelHostname: "node"}})
}

// relist begins a new watch.
func (w *world) relist() {
	a, behind := w.api, 0
	if w.faulty && len(w.agent.Ledger.All()) > 0 {
		behind = w.draw("list lags by", 8)
	}
	a.delivered, a.watching = max(a.restored, len(a.history)-behind), true
	w.agent.Listed(a.listAt(a.delivered))
}

// adopt is the search of a first start. A restore that takes our label off a PV
// takes the mark of that search off the Node too.
func (w *world) adopt() {
	if slices.ContainsFunc(w.api.all(), func(p *pv) bool { return w.api.managed(p) && p.Labels[marks.LabelNode] == "" }) {
		faulty := w.faulty
		w.faulty = false
		w.must(w.agent.Search(context.Background()))
		w.faulty = faulty
	}
}

func (w *world) kill() {
	if w.agent == nil {
		return
	}
	book, faulty := w.agent.Ledger, w.faulty
	w.agent, w.faulty = nil, false
	w.manager.killed()
	for _, j := range w.jobs {
		w.running = j
		j.stop()
	}
	w.jobs, w.faulty = nil, faulty
	w.must(book.Close())
}

// survive runs a piece of the agent, which may die in it.
func (w *world) survive(run func()) {
	defer func() {
		if r := recover(); r != nil {
			if _, killed := r.(crash); !killed {
				panic(r)
			}
			w.tally.crashes++
			w.t.Log("the agent crashed")
			w.kill()
		}
	}()
	if w.agent != nil {
		run()
	}
}

func (w *world) spawn(work func(context.Context)) {
	j := &job{orders: maps.Clone(w.judge.orders)}
	j.resume, j.stop = iter.Pull(func(yield func(struct{}) bool) {
		j.yield = yield
		work(context.Background())
	})
	w.jobs = append(w.jobs, j)
}

// pause lets the rest of the world run in the middle of a job.
func (w *world) pause(ctx context.Context) error {
	if !w.running.yield(struct{}{}) {
		return errors.New("killed")
	}
	return ctx.Err()
}

func (w *world) runJob(j *job) {
	w.running = j
	if _, more := j.resume(); !more {
		w.jobs = slices.DeleteFunc(w.jobs, func(o *job) bool { return o == j })
	}
}

func (w *world) deliver(events int) {
	if !w.api.watching {
		w.relist()
		w.adopt()
	}
	for ; events > 0 && w.api.delivered < len(w.api.history); events-- {
		c := w.api.history[w.api.delivered]
		w.api.delivered++
		w.agent.Watched(c.pv.DeepCopy(), c.deleted)
	}
}

func (w *world) rescan() {
	listings, present := w.node.scan()
	w.agent.SetView(nodeview.New(w.config, listings, present, w.now))
}

// due lists the paths that the agent itself has asked to look at by now.
func (w *world) due() []string {
	for path, at := range w.timers {
		if !at.After(w.now) {
			delete(w.timers, path)
			w.enqueue(path)
		}
	}
	return slices.Sorted(maps.Keys(w.queue))
}

func (w *world) pass(path string) {
	delete(w.queue, path)
	o := w.judge.orders[path]
	revoked := o != nil && o.revoked
	w.brakes.passBegins(path)
	again, err := w.agent.Reconcile(context.Background(), reconcile.Path(path))
	w.brakes.passEnded(path, err)
	if err != nil {
		w.t.Logf("pass over %s: %v", path, err)
		w.enqueue(path)
	} else if w.judge.orders[path] == o {
		w.judge.passEnded(path, revoked)
	}
	if at, set := w.timers[path]; again > 0 && (!set || w.now.Add(again).Before(at)) {
		w.timers[path] = w.now.Add(again)
	}
}

// round gives every part of the system one turn, and reports whether any used it.
func (w *world) round() (busy bool) {
	before := w.api.version
	w.api.syncControllers()
	w.survive(func() {
		w.deliver(len(w.api.history))
		if w.manager.changed {
			w.rescan()
		}
		paths := w.due()
		busy = len(paths)+len(w.jobs) > 0
		for _, path := range paths {
			w.pass(path)
		}
		for _, j := range slices.Clone(w.jobs) {
			w.runJob(j)
		}
	})
	return busy || w.api.version != before || w.manager.changed && w.agent != nil
}

func (w *world) settle() {
	for rounds := 0; w.round(); rounds++ {
		if w.judge.afterStep(); rounds > 200 {
			w.t.Fatalf("the agent never goes quiet over %v, with %d jobs: %s", w.due(), len(w.jobs), w.describe())
		}
	}
}

// letTimePass lets the agent's short waits end, so many times over.
func (w *world) letTimePass(times int) {
	for range times {
		w.advance(13)
		w.survive(w.rescan)
		w.settle()
	}
}

// converge ends the faults. The agent must then finish by its own triggers and
// timers, and afterwards write nothing.
func (w *world) converge() {
	w.brakes.resume()
	w.faulty = false
	for _, d := range w.node.disks {
		if d.user != hostUser && !slices.ContainsFunc(w.api.all(), func(p *pv) bool { return w.judge.bound(p) && p.Spec.ClaimRef.UID == d.user }) {
			d.user = ""
		}
	}
	if w.agent == nil {
		w.start()
	}
	wait := func() {
		w.rescan()
		w.settle()
		w.advance(25 * 3600)
	}
	// Each wait ends only one of the agent's timers, and a layout that is rebuilt has several.
	for waits, busy := 0, true; waits < 5 || busy && waits < 12; waits++ {
		before := w.api.writes
		wait()
		busy = w.api.writes != before
	}
	// A layout takes several of the agent's timers to be taken apart, and as many to be built.
	for quiet := 0; w.layouts.inUse && quiet < 3; quiet++ {
		before := w.api.writes + w.manager.starts
		wait()
		if w.api.writes+w.manager.starts != before {
			quiet = -1
		}
		if w.manager.starts > 200 {
			w.t.Fatalf("the work on layouts never ends: %s", w.describe())
		}
	}
	w.t.Log(w.describe())
	w.judge.atRest()
	w.records.atRest()
	w.keys.atRest()
	w.layouts.atRest()
	writes := w.api.writes
	wait()
	w.agent.EnqueueAll()
	wait()
	if w.api.writes != writes {
		w.t.Fatalf("an idle agent wrote %d times: %s", w.api.writes-writes, w.describe())
	}
}
