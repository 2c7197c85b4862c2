# Parallel strategies in one tree. Your harness writes strategy.md and history/.
#   repofs run solver slot=1 -- claude
#   repofs run critic slot=1 -- claude
version: 1
scratch: [tmp/]
documents:
  shared_workspace.md: {max_tokens: 5000}

everyone:
  hidden:
    - .env
    - .env.*
    - "!.env.{example,sample,template}"
    - "*.{pem,key,p12,pfx}"
    - "id_{rsa,ecdsa,ed25519}"
    - "{.netrc,.pypirc,.git-credentials}"
    - "!{site-packages,node_modules}/" # installed packages need their certificates

roles:
  strategy-generator:
    read: ["**"]
  observations-synthesis:
    read: ["**"]
  hypothesis-generator:
    read: ["**"]
    hidden: [/Pruned_Strategies/]
  final-judge:
    extends: hypothesis-generator
  hypothesis-tester:
    read: ["**"]
    write: ["Hypothesis-v{round}/Hypothesis-{label}/"]

  memory-bank:
    read: ["*", direct_context/, user_uploaded/, "Strategy-{slot}/"]
  branch-state-review:
    extends: memory-bank
  critic:
    extends: memory-bank
    write: ["Strategy-{slot}/Critique/"]
  corrector:
    extends: memory-bank
    read: ["Strategy-{peers}/", "Hypothesis-v*/Hypothesis-{hypotheses}/"]
    write: ["Strategy-{slot}/"]
    protect: ["Strategy-{slot}/{strategy.md,history/,Critique/}"]
    defaults: {peers: "*", hypotheses: []} # or list them: peers=2,3 hypotheses=a,b
  solver:
    extends: corrector
    hidden: ["Strategy-{slot}/Critique/"]

turns: [[solver, corrector]]

assert:
  - {never: append, paths: ["Strategy-*/strategy.md", "Strategy-*/history/"]}
  - {roles: [solver], never: read, paths: ["Strategy-{slot}/Critique/"]}
  - {roles: [hypothesis-generator, final-judge], never: read, paths: [/Pruned_Strategies/]}
