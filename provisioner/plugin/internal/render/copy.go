package render

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// typicalSpeeds are assumed sequential speeds, in bytes per second. Package cleaner has the
// same for wipes, but builds only on Linux.
var typicalSpeeds = map[marks.Media]float64{marks.MediaHDD: 180e6, marks.MediaSSD: 450e6, marks.MediaNVMe: 1500e6}

func typicalSpeed(pv *corev1.PersistentVolume) float64 {
	return cmp.Or(typicalSpeeds[marks.Media(pv.Labels[marks.LabelMedia])], typicalSpeeds[marks.MediaSSD])
}

// copyTime allows for a copy at the slower disk's speed, and for reading it back.
func copyTime(v move.Volume) time.Duration {
	bytes := float64(move.Bytes(v.PV))
	seconds := bytes/min(typicalSpeed(v.PV), typicalSpeed(v.Spare)) + bytes/typicalSpeed(v.Spare)
	return max(time.Duration(seconds*float64(time.Second)), time.Second)
}

func (p *page) copyCost(plan *move.Plan) {
	var bytes int64
	var ofDevices, ofFiles time.Duration
	for _, v := range plan.Volumes {
		switch {
		case v.Spare == nil:
			return
		case move.Mounted(v.PV):
			ofFiles += copyTime(v)
		default:
			ofDevices += copyTime(v)
		}
		bytes += move.Bytes(v.PV)
	}
	cost := "%sB, in about %s"
	down := "about " + duration.HumanDuration(ofDevices) + ", as a device is copied only once its pod has stopped"
	if ofFiles > 0 {
		cost = "at most %sB, which would take about %s"
		down = fmt.Sprintf("while the files that change during the first pass are copied again; about %s if all do", duration.HumanDuration(ofDevices+ofFiles))
	}
	if ofFiles > 0 && ofDevices > 0 {
		down = "about " + duration.HumanDuration(ofDevices) + " for its devices, and " + down
	}
	p.field("Copies", fmt.Sprintf(cost, size(bytes), duration.HumanDuration(ofDevices+ofFiles)), "at the disks' usual speeds; a failing disk, the network or a bandwidth cap makes it longer")
	if plan.Replica.Pod != "" {
		p.field("Pod down", down)
	}
}

func unfinishedCopy(m volume.Move) string {
	how := map[move.Phase]string{
		move.Warming:    "its pod has not been stopped",
		move.Stopping:   "its pod is being stopped",
		move.Completing: "its pod is down until the copy is finished or given up",
		move.Switching:  "it is whole, and its pod is down until it is finished",
		move.Arrived:    "its new pod has not been seen Ready",
		move.Returning:  "it is going back, and its pod may be down until that is finished",
	}
	return fmt.Sprintf("an unfinished copy to %s: %s", m.Spare, cmp.Or(how[m.Copy], string(m.Copy)))
}

// CopyLeft says how a copy stands that no command is seeing through.
func CopyLeft(record move.Copy) string {
	return unfinishedCopy(volume.Move{Copy: record.Phase, Spare: record.Parts[0].Order.Spare.Name})
}
