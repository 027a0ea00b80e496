package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/forecast"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
)

// Survey lists every device and entry of a node with the class that takes it.
type Survey = forecast.Survey

// Finding is one line of a Survey.
type Finding = forecast.Finding

// TakeSurvey looks at the node as the agent would, and changes nothing. locate
// fills in the Node's name and the API server, if they are needed.
func TakeSurvey(ctx context.Context, configDir, stateDir string, locate func(*Options) error) (Survey, error) {
	cfg, err := config.Load(configDir, stateDir)
	if err == nil {
		cfg, err = fitOnce(ctx, cfg, locate)
	}
	if err != nil {
		return Survey{}, err
	}
	host := localHost(stateDir)
	manager, err := openLayouts(host, prepare.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return Survey{}, err
	}
	snapshot, err := host.NewScanner(func() {}).Scan(cfg.MountDirs())
	if err != nil {
		return Survey{}, err
	}
	layouts := manager.Survey(prepare.Scan{Inventory: snapshot.Inventory, Began: time.Now()}, nil)
	view := nodeview.New(cfg, snapshot.Listings, newHardware(snapshot.Inventory, host, layouts), time.Now())
	survey := forecast.SurveyOf(view, snapshot)
	survey.Warnings = append(viewWarnings(view), directoryWarnings(view, snapshot.Inventory)...)
	return survey, nil
}

func viewWarnings(view *nodeview.View) []string {
	warnings := slices.Concat(view.Config.Warnings, classWarnings(view))
	for _, class := range view.Config.SortedClasses() {
		if err := view.Unlisted[class.HostDir]; err != nil && len(class.Devices) == 0 {
			warnings = append(warnings, fmt.Sprintf("class %s: %v", class.Name, err))
		}
	}
	return warnings
}
