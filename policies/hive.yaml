# Agents with a memory and mailboxes. Your harness writes identity.md and cursor.json.
#   repofs run lead -- claude
#   repofs run worker id=ada -- claude
# To send mail, write it in your outbox/ and move it into another agent's inbox/.
version: 1
scratch: [tmp/]
documents:
  shared_workspace.md: {max_tokens: 5000}
shared: [tasks.json]

everyone:
  hidden:
    - .env
    - .env.*
    - "!.env.{example,sample,template}"
    - "*.{pem,key,p12,pfx}"
    - "id_{rsa,ecdsa,ed25519}"
    - "{.netrc,.pypirc,.git-credentials}"
    - "!{site-packages,node_modules}/" # installed packages need their certificates
  read: ["**"]
  write: [tasks.json]

roles:
  worker:
    write: ["agents/{id}/{memory.md,inbox/,outbox/}", "!agents/lead/"]
    append: [log.jsonl, "agents/*/inbox/*", "!agents/{id}/"]
  lead:
    write: [board.md, "agents/lead/{memory.md,inbox/,outbox/}"]
    append: [log.jsonl, "agents/*/inbox/*", "!agents/lead/"]

assert:
  - {never: append, paths: ["agents/*/{identity.md,cursor.json}"]}
  - {never: write, paths: [/log.jsonl]}
  - {roles: [worker], never: append, paths: [/board.md]}
