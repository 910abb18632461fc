# Finds the modules that a requirements.psd1 needs, and downloads those that the cache lacks.
#
# It runs in a new folder. There it reads request.json, and writes answer.json and a folder for each
# download. PowerShell's own parser reads the list, and PSResourceGet talks to the repositories.
# Versions are compared here, because PSResourceGet has a NuGet v2 server compare them as text.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
$request = Get-Content -Raw -LiteralPath request.json | ConvertFrom-Json
$MaxEntries = 50  # as in Microsoft's worker
$MaxModules = 1000

function Read-Requirements {
    $faults = $null
    $parser = [Management.Automation.Language.Parser]
    $script = $parser::ParseFile($request.requirements, [ref]$null, [ref]$faults)
    if ($faults) {
        throw "Line $($faults[0].Extent.StartLineNumber) cannot be read: $($faults[0].Message) " +
            "Write each entry as 'Name' = '1.*'."
    }
    $table = $script.Find({ $args[0] -is [Management.Automation.Language.HashtableAst] }, $false)
    if (-not $table) { throw "It holds no table. Write it as @{ 'Name' = '1.*' }." }
    if ($table.KeyValuePairs.Count -gt $MaxEntries) {
        throw "It lists more than $MaxEntries modules. Leave out those that others depend on."
    }
    foreach ($entry in $table.KeyValuePairs) {
        $line = "Line $($entry.Item1.Extent.StartLineNumber)"
        try { $name, $version = $entry.Item1.SafeGetValue(), $entry.Item2.SafeGetValue() }
        catch { throw "$line holds code. Write the name and the version in single quotes." }
        if ($name -notmatch '^\w[\w.-]*$') {
            throw "${line}: '$name' is not a module's name. Write one whole name, as in 'Az.Storage'."
        }
        $exact = try { $NuGetVersion::Parse($version) } catch { $null }
        if ($version -is [string] -and $version -match '^(\d{1,9})\.\*$') {
            $range = "[$($Matches[1]).0.0, $(1 + $Matches[1]).0.0)"
        } elseif ($version -is [string] -and $exact) {
            $range = "[$exact]"
        } else {
            throw "${line}: $($entry.Item2) is not a version for $name. In quotes, write an exact " +
                "version such as '1.2.3', or a major version such as '1.*'."
        }
        @{ name = $name; range = $range; prerelease = [bool]$exact; shown = "$name $version" }
    }
}

function Get-Repositories {
    $registered = @(Get-PSResourceRepository | Sort-Object Priority, Name)
    if (-not $request.repositories) {
        if ($registered) { return $registered }
        throw 'No repository is registered. In pwsh, run Register-PSResourceRepository -PSGallery.'
    }
    foreach ($name in $request.repositories) {
        ($registered | Where-Object Name -eq $name) ?? $(throw "$($request.setting) has a name " +
            'that Get-PSResourceRepository does not list. Add it with Register-PSResourceRepository.')
    }
}

# The name of a module's folder in the cache.
function Get-Key($repository, $name, $version) {
    $text = "$($repository.Uri) $("$name $($version.ToNormalizedString())".ToLowerInvariant())"
    $hash = [Security.Cryptography.SHA256]::HashData([Text.Encoding]::UTF8.GetBytes($text))
    [Convert]::ToHexString($hash, 0, 12).ToLowerInvariant()
}

# The repository's highest version in the range, and a prerelease only if there is no other. A
# failure to answer ends the search: the next repository may have another module of that name.
function Find-In($repository, $name, $range, $mayBePrerelease) {
    $query = @{ Version = '*'; Prerelease = $mayBePrerelease }
    if ($range.MinVersion -and $range.MinVersion -eq $range.MaxVersion) {
        $query.Version = $range.MinVersion.ToNormalizedString()
        $kept = Join-Path $request.cache (Get-Key $repository $name $range.MinVersion) about.json
        if (Test-Path -LiteralPath $kept) {
            return Get-Content -Raw -LiteralPath $kept | ConvertFrom-Json -AsHashtable
        }
    }
    $found = Find-PSResource -Name $name -Repository $repository.Name @query `
        -ErrorAction SilentlyContinue -ErrorVariable faults
    foreach ($fault in $faults) {
        if ($fault.Exception.GetType().Name -ne 'ResourceNotFoundException') {
            throw "The repository $($repository.Name) did not answer for ${name}: $fault`n" +
                "Check its address and credentials, or leave it out with $($request.setting)."
        }
    }
    $offers = foreach ($each in $found) {
        $version = $NuGetVersion::Parse("$($each.Version)-$($each.Prerelease)".TrimEnd('-'))
        if ($range.Satisfies($version)) { @{ version = $version; resource = $each } }
    }
    $best = $offers | Sort-Object { -not $_.version.IsPrerelease }, version | Select-Object -Last 1
    if ($best) {
        $needs = foreach ($each in $best.resource.Dependencies) {
            @{ name = $each.Name; range = $each.VersionRange.ToNormalizedString() }
        }
        $key = Get-Key $repository $name $best.version
        @{ name = $best.resource.Name; version = "$($best.version)"; key = $key; needs = @($needs) }
    }
}

# As a .nupkg, because PSResourceGet's own unpacking drops empty files and leaves names escaped.
function Save-From($repository, $module) {
    if (Test-Path -LiteralPath (Join-Path $request.cache $module.key about.json)) { return }
    $folder = New-Item -ItemType Directory $module.key
    try {
        Save-PSResource -Name $module.name -Version $module.version -Repository $repository.Name `
            -Path $module.key -AsNupkg -SkipDependencyCheck -TrustRepository -Quiet
    } catch {
        throw "$($module.name) $($module.version) could not be downloaded from " +
            "$($repository.Name): $_`nCheck the repository, and try again."
    }
    $module | ConvertTo-Json -Depth 4 | Set-Content -LiteralPath (Join-Path $folder about.json)
}

# The list's own entries come first, so that what depends on one of them takes that version.
function Resolve-Requirements {
    $waiting = [Collections.Queue]::new(@(Read-Requirements))
    $repositories = @(Get-Repositories)
    $chosen = [Collections.ArrayList]::new()
    while ($waiting.Count) {
        $need = $waiting.Dequeue()
        $range = $VersionRange::Parse($need.range)
        $namesakes = $chosen.Where({ $_.name -eq $need.name })
        if ($namesakes.Where({ $range.Satisfies($NuGetVersion::Parse($_.version)) })) { continue }
        foreach ($repository in $repositories) {
            if ($module = Find-In $repository $need.name $range $need.prerelease) { break }
        }
        if (-not $module) {
            throw "$($need.shown) is in none of the repositories $($repositories.Name -join ', '). " +
                "Check the name and version with Find-PSResource $($need.name) -Version '*', or " +
                'add its repository with Register-PSResourceRepository.'
        }
        if ($chosen.Add($module) -ge $MaxModules) { throw "It needs over $MaxModules modules." }
        Save-From $repository $module
        foreach ($each in $module.needs) {
            $shown = "$($each.name) $($each.range), which $($module.name) needs,"
            $waiting.Enqueue($each + @{ prerelease = $true; shown = $shown })
        }
    }
    $chosen
}

try {
    if (-not (Import-Module Microsoft.PowerShell.PSResourceGet -PassThru -ErrorAction Ignore)) {
        throw 'This pwsh lacks PSResourceGet. Install PowerShell 7.4 or later.'
    }
    # By way of a property, since PSResourceGet may load NuGet's types where no name finds them.
    $dependency = [Microsoft.PowerShell.PSResourceGet.UtilClasses.Dependency]
    $VersionRange = $dependency.GetProperty('VersionRange').PropertyType
    $NuGetVersion = $VersionRange.GetProperty('MinVersion').PropertyType
    $answer = @{ modules = @(Resolve-Requirements) }
} catch {
    $answer = @{ fault = "$_" }
}
$answer | ConvertTo-Json -Depth 5 | Set-Content -LiteralPath answer.json
