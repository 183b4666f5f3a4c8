package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/settings"
)

// app is one run of the program.
type app struct {
	streams
	flags    globalFlags
	settings settings.Settings
	log      *slog.Logger
	// started is set once the command line has been accepted.
	started bool
	// opened is closed when the command ends.
	opened []io.Closer
}

type globalFlags struct {
	config, db, broker, prefix string
	actor                      string
	json                       bool
}

// run returns the exit code.
func run(ctx context.Context, args []string, s streams) int {
	out := &checkedWriter{w: s.out}
	s.out = out
	a := &app{streams: s}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil for os.Args

	cmd, err := root.ExecuteContextC(ctx)
	for _, c := range slices.Backward(a.opened) {
		_ = c.Close()
	}
	if err != nil && !a.started {
		err = usagef("%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	return a.report(ctx, cmp.Or(err, out.err))
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "oncemill",
		Short: "Operate the outbox, the records and the dead letters of an oncemill database",
		Long: `Operate the outbox, the records and the dead letters of an oncemill database.

Each setting comes from a flag, else the environment, else the YAML file.

Exit codes:
  0    done
  1    failed, or not confirmed
  2    bad command line or configuration
  3    the database or the broker cannot be reached
  4    no such bizId, REF or consumer
  5    doctor found a fault, or reconcile a missing message
  130  interrupted`,
		Example: `  export ONCEMILL_DATABASE_URL=postgres://app@localhost/shop
  oncemill doctor
  oncemill trace order-1042
  oncemill dead replay --biz-id order-1042`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	f := root.PersistentFlags()
	f.StringVarP(&a.flags.config, "config", "c", "", "the YAML `FILE` (ONCEMILL_CONFIG)")
	f.StringVar(&a.flags.db, "db", "", "the database `URL`: postgres://, mysql:// or sqlite:PATH (ONCEMILL_DATABASE_URL)")
	f.StringVar(&a.flags.broker, "broker", "", "the broker `URL`, for relay and doctor (ONCEMILL_BROKER_URL)")
	f.StringVar(&a.flags.prefix, "table-prefix", "", "the `PREFIX` of oncemill's tables (ONCEMILL_DATABASE_TABLE_PREFIX)")
	f.StringVar(&a.flags.actor, "actor", "", "the `NAME` under which a change is stored, by default user@host (ONCEMILL_ACTOR)")
	f.BoolVar(&a.flags.json, "json", false, "write results, errors and logs as JSON")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")

	root.AddCommand(a.migrateCommand(), a.doctorCommand(), a.importCommand(), a.traceCommand(), a.deadCommand(), a.waitingCommand(),
		a.consumersCommand(), a.relayCommand(), a.routesCommand(), a.pruneCommand(), a.statsCommand(), a.reshardCommand(), a.consoleCommand())
	root.AddCommand(a.reconcileCommand(), a.eraseCommand())
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = needSubcommand
	}
	return root
}

// action reads the settings, and then does the work of a command.
func (a *app) action(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd.Flags()); err != nil {
			return err
		}
		a.started = true
		if err := a.configure(cmd.Flags()); err != nil {
			return err
		}
		return work(a.withActor(cmd.Context()), args)
	}
}

// refuseEmpty keeps an unset shell variable from widening a filter to
// everything, or from falling back on another database.
func refuseEmpty(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" && f.Name != "table-prefix" {
			err = fmt.Errorf("--%s is empty", f.Name)
		}
	})
	return err
}

// needSubcommand is the action of a command that only groups others. Without
// one, cobra answers a misspelt subcommand with help and exit code 0.
func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) == 0 {
		return fmt.Errorf("%s needs one of %s", cmd.Name(), strings.Join(names, ", "))
	}
	return fmt.Errorf("unknown command %.40q for %q%s", args[0], cmd.CommandPath(), configfile.Suggest(args[0], names))
}

// oneArgument names what is missing, which cobra's own check does not.
func oneArgument(name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one %s, and got %d arguments", cmd.Name(), name, len(args))
		}
		return nil
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
