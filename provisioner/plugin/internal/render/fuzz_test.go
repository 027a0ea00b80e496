package render

import (
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const disksWithVitals = `[{"id":"a","model":"M","serial":"S","size":512,"faulty":true,"vitals":{"readAt":"2030-01-01T00:00:00Z","wearsOut":"2030-02-01T00:00:00Z",
	"drives":[{"member":"m","powerOnHours":1,"wearPercent":2,"sparePercent":3,"bytesWritten":4,"counters":{"pending":5}}],
	"faults":[{"code":"Slow","state":"Degraded","text":"t","since":"2030-01-01T00:00:00Z"},{"code":"Hung","until":"2030-01-01T00:00:00Z","times":2}]}},{"id":"b"}]`

var soundAnnotations = map[string]string{
	pvmeta.AnnDisks:      disksWithVitals,
	pvmeta.AnnEvidence:   `["e"]`,
	pvmeta.AnnIdentity:   `{}`,
	pvmeta.AnnLayout:     `{"stripe":true,"partitions":2,"encrypt":true}`,
	pvmeta.AnnLineage:    `{"uid":"pv","generation":2,"dispute":{"reason":"Rewound","staleClaim":"claim"}}`,
	pvmeta.AnnMoving:     `{"by":"controller","namespace":"team","claim":"data","claimUID":"claim","replica":{"pod":"db-0"},"spare":"pv","from":{"name":"old","uid":"old"}}`,
	pvmeta.AnnPaused:     "the Node n is paused",
	pvmeta.AnnProgress:   `{"step":"erasing","done":1,"total":4,"bytesPerSecond":1,"secondsLeft":3}`,
	pvmeta.AnnRetired:    `[{"id":"r","pv":"old","capacity":"1Gi","disks":` + disksWithVitals + `,"sharedWith":["x"]}]`,
	pvmeta.AnnSavedClaim: `{"namespace":"team","name":"data"}`,
	pvmeta.AnnTaints:     "DiskFailed,HoldsData",
	pvmeta.AnnWipeAt:     "2030-01-01T00:00:00Z",
	pvmeta.AnnWiping:     `{"id":"w","cause":"Released","pvUID":"pv"}`,
}

// FuzzAnnotations replaces one annotation of a Released or a tainted PV, and has
// it read by every parser in pvmeta and shown on every page.
func FuzzAnnotations(f *testing.F) {
	for key, value := range soundAnnotations {
		f.Add(key, value, false)
		f.Add(key, value, true)
	}
	f.Fuzz(func(t *testing.T, key, value string, tainted bool) {
		pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased}}
		pv.Name, pv.UID, pv.Labels = "pv", "pv", map[string]string{pvmeta.LabelNode: "n"}
		pv.Spec.Local, pv.Spec.ClaimRef = &corev1.LocalVolumeSource{}, &corev1.ObjectReference{Namespace: "team", Name: "data", UID: "claim"}
		if tainted {
			pv.Spec.ClaimRef = nil
			pvmeta.SetTaints(pv, pvmeta.Taints{pvmeta.HoldsData})
		}
		for key, value := range soundAnnotations {
			pvmeta.SetAnnotation(pv, key, value)
		}
		pv.Annotations[key] = value

		if move := pvmeta.MoveOf(pv); move != nil && (tainted || move.ClaimUID != "claim") {
			t.Errorf("it has the move of another claim: %+v", move)
		}
		if !pvmeta.ShowsData(pv) || len(pvmeta.DiskKeys(pv)) == 0 {
			t.Error("an annotation hides the volume's data or its disks")
		}
		_ = pvmeta.JSON[discovery.Identity](pv, pvmeta.AnnIdentity)
		now := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
		for _, disk := range pvmeta.JSON[[]pvmeta.Disk](pv, pvmeta.AnnDisks) {
			if disk.Vitals.Outdates(disk.Vitals, now) {
				t.Errorf("vitals outdate themselves: %+v", disk.Vitals)
			}
		}

		volumes := []volume.Volume{volume.FromPV(pv)}
		for _, entry := range pvmeta.JSON[[]pvmeta.Retired](pv, pvmeta.AnnRetired) {
			volumes = append(volumes, volume.FromRetired("n", entry))
		}
		var pages strings.Builder
		for _, v := range volumes {
			pages.WriteString(Description(volume.Description{Volume: v, Next: volume.Shell(nil).Next(v)}, now) + ForReturn(v))
		}
		record := diskrecord.New(diskrecord.Describe(pv, "n", now))
		pages.WriteString(Certificate(record) + Fleet(fleet.Summarise(volumes, []diskrecord.DiskRecord{record}, now), now))
		if err := Table(&pages, volumes, true, true); err != nil || strings.ContainsFunc(pages.String(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("a control character reaches the terminal (%v): %q", err, &pages)
		}

		if pvmeta.SetTaints(pv, nil); tainted && pvmeta.BindingOf(pv) != pvmeta.Unbound {
			t.Errorf("lifting the taint has bound it to %+v", pv.Spec.ClaimRef)
		}
	})
}
