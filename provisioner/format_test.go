package provisioner_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// fixture is a directory with what a release stored at one moment, with shorter paths.
// It is never edited or made again: every later release must open it whole.
type fixture string

// fixtures has what today's agent first does with each of their PVs.
var fixtures = map[fixture]map[string]string{
	"testdata/format1": {
		"offered": "Inspect Tainted HoldsData", "mounted": "Keep Offered", "adopted": "Inspect Tainted HoldsData", "bound": "Keep Bound",
		"retained": "Keep Retained", "held": "Keep Tainted HoldsData", "reserved": "Keep Tainted HoldsData,Cordoned",
		"failed": "Keep Tainted DiskFailed,HoldsData", "wiping": "Wipe Wiping",
	},
	"testdata/format2": {
		"offered": "Inspect Tainted HoldsData", "mounted": "Keep Offered", "adopted": "Inspect Tainted HoldsData", "bound": "Keep Bound",
		"recycled": "Keep Offered", "delayed": "Keep Waiting", "rescued": "Keep Reserved", "held": "Keep Tainted HoldsData",
		"disputed": "Keep Waiting", "wiping": "Wipe Wiping",
	},
}

// migrated holds for what is read with a new meaning. An adopted volume has yet to be
// read, and a delay that was timed by the wall clock begins anew.
func migrated(leaf string) bool {
	return leaf == ".usage=Unverified" || strings.HasPrefix(leaf, ".pv.owedSince=")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load[V []corev1.PersistentVolume | corev1.Node | storedFile](t *testing.T, path string) (value V) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, &value))
	return value
}

type storedFile struct{ Data json.RawMessage }

// leaves lists every value of a JSON text with the keys that lead to it.
func leaves(path string, text json.RawMessage) (list []string) {
	var object map[string]json.RawMessage
	var array []json.RawMessage
	if json.Unmarshal(text, &object) != nil && json.Unmarshal(text, &array) != nil {
		var word string
		if json.Unmarshal(text, &word) != nil {
			word = string(text)
		}
		return []string{path + "=" + word}
	}
	for key, value := range object {
		list = append(list, leaves(path+"."+key, value)...)
	}
	for _, value := range array {
		list = append(list, leaves(path+"[]", value)...)
	}
	return list
}

type diskFile struct {
	Disk    discovery.DiskID `json:"disk"`
	History health.History   `json:"history"`
}

// wantWhole fails if anything that was stored is missing from what was opened.
func wantWhole[V ledger.Record | ledger.WipeRecord | diskFile | marks.Value | []marks.Retired](t *testing.T, stored []byte, opened V) {
	t.Helper()
	text, err := json.Marshal(opened)
	must(t, err)
	for _, leaf := range leaves("", stored) {
		if len(stored) > 0 && !migrated(leaf) && !slices.Contains(leaves("", text), leaf) {
			t.Errorf("%s was lost", leaf)
		}
	}
}

func (f fixture) storedFiles(t *testing.T, dir string) (files []json.RawMessage) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(string(f), "state", dir, "*.json"))
	if len(paths) == 0 {
		t.Fatalf("%s holds no files", dir)
	}
	for _, path := range paths {
		files = append(files, load[storedFile](t, path).Data)
	}
	return files
}

func (f fixture) open(t *testing.T) (book *ledger.Ledger, dir string) {
	t.Helper()
	dir = t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(string(f)+"/state")))
	book, err := ledger.Open(dir, ledger.WriteDurably, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, book.Close()) })
	return book, dir
}

func TestWhatEachReleaseStoredOpensWhole(t *testing.T) {
	for f := range fixtures {
		t.Run(string(f)+"/ledger", f.testLedger)
		t.Run(string(f)+"/PVs", f.testPVs)
	}
}

func (f fixture) testLedger(t *testing.T) {
	book, dir := f.open(t)
	for _, stored := range f.storedFiles(t, "volumes") {
		var key struct{ Identity discovery.Identity }
		must(t, json.Unmarshal(stored, &key))
		wantWhole(t, stored, book.Lookup(key.Identity))
	}
	for _, stored := range f.storedFiles(t, "disks") {
		var key struct{ Disk discovery.DiskID }
		must(t, json.Unmarshal(stored, &key))
		history, _ := book.History(key.Disk)
		wantWhole(t, stored, diskFile{key.Disk, history})
	}
	wipes, err := ledger.ReadWipes(dir)
	must(t, err)
	for i, stored := range f.storedFiles(t, "wipes") {
		wantWhole(t, stored, wipes[i])
	}
}

func (f fixture) testPVs(t *testing.T) {
	book, _ := f.open(t)
	node := load[corev1.Node](t, string(f)+"/node.json")
	wantWhole(t, []byte(node.Annotations["diskwarden.io/retired"]), marks.RetiredOn(&node))

	got := map[string]string{}
	for _, pv := range load[[]corev1.PersistentVolume](t, string(f)+"/pvs.json") {
		stored := func(name string) []byte { return []byte(pv.Annotations["diskwarden.io/"+name]) }
		identity := marks.JSON[discovery.Identity](&pv, marks.AnnIdentity)
		wantWhole(t, stored("identity"), identity)
		wantWhole(t, stored("disks"), marks.JSON[[]marks.Disk](&pv, marks.AnnDisks))
		wantWhole(t, stored("wiping"), marks.JSON[*marks.Intent](&pv, marks.AnnWiping))
		wantWhole(t, stored("lineage"), marks.JSON[*marks.Lineage](&pv, marks.AnnLineage))
		wantWhole(t, stored("progress"), marks.JSON[*marks.Progress](&pv, marks.AnnProgress))
		wantWhole(t, stored("saved-claim"), marks.JSON[*corev1.ObjectReference](&pv, marks.AnnSavedClaim))

		record := book.Lookup(identity)
		d := decide.Decide(decide.Observation{
			Now: pv.CreationTimestamp.Add(time.Minute), PV: &pv, Sampled: true, Record: record,
			Class: &config.Class{Wipe: config.WipeSettings{Delay: time.Hour}}, Uptime: discovery.Uptime{Boot: "now"},
			Volume:  decide.Volume{PathState: decide.Here, Identity: identity, Size: record.Size, Presence: discovery.Present},
			Verdict: health.Verdict{State: health.State(pv.Labels[marks.LabelHealth]), Probed: true},
		})
		got[filepath.Base(pv.Spec.Local.Path)] = strings.TrimSpace(string(d.Action) + " " + string(d.Marks.State) + " " + d.Marks.Taints.String())
	}
	if diff := cmp.Diff(fixtures[f], got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
