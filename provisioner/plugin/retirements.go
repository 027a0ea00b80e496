package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// Retirements are the waits of one command that retires volumes side by side. They leave
// it to that command to say whether a disk may be pulled.
type Retirements struct {
	plugin *Plugin
	group  waitGroup
}

// Retirements is for that many volumes.
func (p *Plugin) Retirements(count int) *Retirements {
	return &Retirements{plugin: p, group: waitGroup{several: count > 1, quiet: true}}
}

// Await calls order, and follows the PV that it gives until the volume is retired. If
// it gives none, there is nothing to wait for.
func (r *Retirements) Await(ctx context.Context, v Volume, order func() (*corev1.PersistentVolume, error)) error {
	w := &approvalWait{Plugin: r.plugin, approval: Retire, asked: v, group: &r.group}
	w.noteEarlierEvents(ctx)
	pv, err := order()
	if pv == nil || err != nil {
		return err
	}
	return w.run(ctx, pv)
}
