package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

const configInvalid decide.EventReason = "ConfigInvalid"

var errNowObserving = errors.New("the configuration now says observeOnly")

func (a *agent) configure(files []config.File) error {
	cfg, err := config.Parse(files, a.StateDir)
	if err != nil {
		return err
	}
	if a.observer != nil && !cfg.ObserveOnly {
		return errors.New("observeOnly: an observer's pod has no state directory, so it never begins to act; replace the pod")
	}
	// The pod's mounts do not follow a reload, so a PV would name another disk
	// than the one that was checked.
	for _, class := range cfg.SortedClasses() {
		if old, known := a.hostDirs[class.MountDir]; known && old != class.HostDir {
			return fmt.Errorf("storageClassMap.%s.hostDir: this pod has %s at %s; replace the pod with one that mounts %s there",
				class.Name, old, class.MountDir, class.HostDir)
		}
	}
	for _, class := range cfg.Classes {
		a.hostDirs[class.MountDir] = class.HostDir
	}
	for _, warning := range cfg.Warnings {
		a.Log.Warn("configuration: " + warning)
	}
	a.config.Store(cfg)
	return nil
}

// followConfig reloads the configuration when its files change. It ends with
// ctx, or when an agent that acts is to become an observer.
func (a *agent) followConfig(ctx context.Context, current []config.File) error {
	for kube.Sleep(ctx, a.ConfigSyncPeriod); ctx.Err() == nil; kube.Sleep(ctx, a.ConfigSyncPeriod) {
		files, err := config.Read(a.ConfigDir)
		if err == nil && slices.Equal(files, current) {
			continue
		}
		// If a second read differs, the files are still being written.
		if again, _ := config.Read(a.ConfigDir); !slices.Equal(files, again) {
			continue
		}
		changed := !slices.Equal(files, current)
		current = files
		if err == nil {
			err = a.configure(files)
		}
		if last := *a.config.Load(); err != nil && !last.Outdated {
			last.Outdated = true
			a.config.Store(&last)
			a.rescan.raise()
		}
		a.faults.set(configFault, err)
		switch {
		case err == nil && a.observer == nil && a.config.Load().ObserveOnly:
			a.Log.Info("observeOnly is set; stopping all work, and starting again as an observer")
			return errNowObserving
		case err == nil:
			a.Log.Info("configuration reloaded")
			a.rescan.raise()
		case changed && a.started.Load() && a.observer == nil:
			a.nodeEvent(configInvalid, "The last good configuration stays in force, and nothing is wiped: "+strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	return nil
}
