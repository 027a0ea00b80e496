package render

import (
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const disksWithVitals = `[{"id":"a","model":"M","serial":"S","size":512,"faulty":true,"vitals":{"readAt":"2030-01-01T00:00:00Z","wearsOut":"2030-02-01T00:00:00Z",
	"drives":[{"member":"m","powerOnHours":1,"wearPercent":2,"sparePercent":3,"bytesWritten":4,"counters":{"pending":5}}],
	"faults":[{"code":"Slow","state":"Degraded","text":"t","since":"2030-01-01T00:00:00Z"},{"code":"Hung","until":"2030-01-01T00:00:00Z","times":2}]}},{"id":"b"}]`

var soundAnnotations = map[string]string{
	marks.AnnCopy:       `{"id":"c","claim":"team/data","source":{"name":"pv","uid":"pv"},"spare":{"name":"s","uid":"s"},"pass":"Final"}`,
	marks.AnnCopyReport: `{"id":"c","pass":"Final","state":"Done","outcome":{"bytes":1,"lost":"1 sector"}}`,
	marks.AnnDisks:      disksWithVitals,
	marks.AnnEvidence:   `["e"]`,
	marks.AnnIdentity:   `{}`,
	marks.AnnLayout:     `{"stripe":true,"partitions":2,"encrypt":true}`,
	marks.AnnLineage:    `{"uid":"pv","generation":2,"dispute":{"reason":"Rewound","staleClaim":"claim"}}`,
	marks.AnnMoving:     `{"by":"controller","namespace":"team","claim":"data","claimUID":"claim","replica":{"pod":"db-0"},"spare":"pv","from":{"name":"old","uid":"old"}}`,
	marks.AnnPaused:     "the Node n is paused",
	marks.AnnProgress:   `{"step":"erasing","done":1,"total":4,"bytesPerSecond":1,"secondsLeft":3}`,
	marks.AnnRetired:    `[{"id":"r","pv":"old","capacity":"1Gi","disks":` + disksWithVitals + `,"sharedWith":["x"]}]`,
	marks.AnnSavedClaim: `{"namespace":"team","name":"data"}`,
	marks.AnnTaints:     "DiskFailed,HoldsData",
	marks.AnnWipeAt:     "2030-01-01T00:00:00Z",
	marks.AnnWiping:     `{"id":"w","cause":"Released","pvUID":"pv"}`,
}

// FuzzAnnotations replaces one annotation of a Released or a tainted PV, and has
// it read by every parser in marks and shown on every page.
func FuzzAnnotations(f *testing.F) {
	for key, value := range soundAnnotations {
		f.Add(key, value, false)
		f.Add(key, value, true)
	}
	f.Fuzz(func(t *testing.T, key, value string, tainted bool) {
		pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased}}
		pv.Name, pv.UID, pv.Labels = "pv", "pv", map[string]string{marks.LabelNode: "n"}
		pv.Spec.Local, pv.Spec.ClaimRef = &corev1.LocalVolumeSource{}, &corev1.ObjectReference{Namespace: "team", Name: "data", UID: "claim"}
		if tainted {
			pv.Spec.ClaimRef = nil
			marks.SetTaints(pv, marks.Taints{marks.HoldsData})
		}
		for key, value := range soundAnnotations {
			marks.SetAnnotation(pv, key, value)
		}
		pv.Annotations[key] = value

		if move := move.MarkOf(pv); move != nil && (tainted || move.ClaimUID != "claim") {
			t.Errorf("it has the move of another claim: %+v", move)
		}
		if order := marks.CopyOrderOf(pv); order != nil {
			if report := marks.CopyReportOf(pv, *order); report.State != "" && report.ID != order.ID || order.Source.UID != pv.UID && order.Spare.UID != pv.UID {
				t.Errorf("it has the order or the report of another copy: %+v, %+v", order, report)
			}
		}
		if !tenancy.ShowsData(pv) || len(move.DiskKeys(pv)) == 0 {
			t.Error("an annotation hides the volume's data or its disks")
		}
		_ = marks.JSON[discovery.Identity](pv, marks.AnnIdentity)
		now := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
		for _, disk := range marks.JSON[[]marks.Disk](pv, marks.AnnDisks) {
			if disk.Vitals.Outdates(disk.Vitals, now) {
				t.Errorf("vitals outdate themselves: %+v", disk.Vitals)
			}
		}

		volumes := []volume.Volume{volume.FromPV(pv)}
		for _, entry := range marks.RetiredOn(pv) {
			volumes = append(volumes, volume.FromRetired("n", entry))
		}
		var pages strings.Builder
		for _, v := range volumes {
			pages.WriteString(Description(volume.Description{Volume: v, Next: volume.Shell(nil).Next(v)}, now) + ForReturn(v))
		}
		record := diskrecord.New(diskrecord.Describe(pv, "n", now))
		pages.WriteString(Certificate(record) + Fleet(fleet.Summarise(fleet.Facts{Volumes: volumes, Departures: []fleet.Departure{fleet.DepartureOf(record.Spec)}}, now), now))
		if err := Table(&pages, volumes, true, true); err != nil || strings.ContainsFunc(pages.String(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("a control character reaches the terminal (%v): %q", err, &pages)
		}

		if marks.SetTaints(pv, nil); tainted && marks.BindingOf(pv) != marks.Unbound {
			t.Errorf("lifting the taint has bound it to %+v", pv.Spec.ClaimRef)
		}
	})
}
