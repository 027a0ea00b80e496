// Package provisioner is the only part of diskwarden that speaks to
// Kubernetes. It turns what discovery finds and health judges into
// PersistentVolumes, and decides when the cleaner may run.
//
// This package is the front door for the commands; the work is done in its
// internal packages, of which decide holds the decision table.
package provisioner

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/diskwarden/diskwarden/provisioner/agent"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// Options is what the agent's command line and environment say.
type Options = agent.Options

// Run is the node agent. It returns nil once ctx ends, and an error only for
// what waiting cannot mend.
func Run(ctx context.Context, o Options) error { return agent.Run(ctx, o) }

// API finds the API server: through a kubeconfig file if one is named, and
// otherwise as a pod does.
func API(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		api, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("cannot use the kubeconfig %s: %w", kubeconfig, err)
		}
		return api, nil
	}
	api, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot find the API server; outside a pod, set KUBECONFIG: %w", err)
	}
	return api, nil
}

// Survey lists every device and entry of a node with the class that takes it,
// or every reason why none does.
type Survey = agent.Survey

// Finding is one line of a Survey.
type Finding = agent.Finding

// TakeSurvey looks at this node as the agent would, and changes nothing.
func TakeSurvey(configDir, stateDir string) (Survey, error) {
	return agent.TakeSurvey(configDir, stateDir)
}

// Plan is what the agent would do now with each volume and PV of a node.
type Plan = agent.Plan

// MakePlan asks the agent's own decision table, and changes nothing.
func MakePlan(ctx context.Context, o Options) (Plan, error) { return agent.MakePlan(ctx, o) }

// WipeRecord is the account of one finished wipe.
type WipeRecord = ledger.WipeRecord

// WipeRecords gives the wipe records of a state directory, oldest first,
// beside an error for those it could not read.
func WipeRecords(stateDir string) ([]WipeRecord, error) { return ledger.ReadWipes(stateDir) }
